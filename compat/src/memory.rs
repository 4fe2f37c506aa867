//! `MPI_Alloc_mem`: memory that the other ranks of the node can address, so that messages from it
//! take one copy and windows on it need none.

use crate::{Info, Result, ensure, error, world};
use farside_runtime::memory::{HUGE_PAGE, LINE, PoolBlock};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The value of the info key `mpi_memory_alloc_kinds`.
pub const KINDS: &str = "mpi,system";

static BLOCKS: Mutex<BTreeMap<usize, PoolBlock>> = Mutex::new(BTreeMap::new());

/// The alignment that `info` asks for, and at least a cache line.
pub fn alignment(info: Option<&Info>) -> Result<usize> {
    let Some(text) = info.and_then(|info| info.hint("mpi_minimum_memory_alignment")) else {
        return Ok(LINE);
    };
    let align =
        text.parse().ok().filter(|&align: &usize| align.is_power_of_two() && align <= HUGE_PAGE);
    align.map(|align| align.max(LINE)).ok_or_else(|| {
        error!(
            ERR_ARG,
            "mpi_minimum_memory_alignment={text} is not a power of two up to {HUGE_PAGE}"
        )
    })
}

/// Allocates `size` bytes.
pub fn allocate(size: i64, info: Option<&Info>) -> Result<*mut u8> {
    ensure!(size >= 0, ERR_ARG, "size {size} is negative");
    let job = world::job()?;
    let block = PoolBlock::new(job, size.max(1) as usize, alignment(info)?)?;
    job.segments().prepare(block.offsets());
    let start = block.start();
    BLOCKS.lock().unwrap().insert(start.addr(), block);
    Ok(start)
}

/// Frees what [`allocate`] gave, or nothing for a null pointer.
pub fn free(start: *mut u8) -> Result {
    world::check_running()?;
    let known = BLOCKS.lock().unwrap().remove(&start.addr()).is_some() || start.is_null();
    ensure!(known, ERR_BASE, "{start:p} did not come from MPI_Alloc_mem, or has been freed");
    Ok(())
}
