//! Names for addresses, and for the call that a thread is in. All of it is slow.

use super::lock;
use crate::Job;
use crate::memory::Globals;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::fmt;
use std::sync::Mutex;

/// Shows a symmetric address as the program knows it: `flag`, `table+16` or `heap+0x40`.
pub struct Address(pub usize);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_heap = Job::current().ok().and_then(|job| {
            job.offset_of(std::ptr::without_provenance(self.0), 1)?.checked_sub(job.layout().heap)
        });
        if let Some(offset) = in_heap {
            return write!(f, "heap+{offset:#x}");
        }
        let Some((name, offset)) = in_executable(self.0) else { return write!(f, "{:#x}", self.0) };
        // C compilers add a number to a function's static variables.
        let numbered = name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
        f.write_str(numbered.map_or(&name, |(name, _)| name))?;
        if offset == 0 { Ok(()) } else { write!(f, "+{offset}") }
    }
}

/// The executable's symbol that holds `address`, and the offset in it.
fn in_executable(address: usize) -> Option<(String, u64)> {
    static KNOWN: Mutex<BTreeMap<usize, Option<(String, u64)>>> = Mutex::new(BTreeMap::new());
    let search = || {
        let file = ReadCache::new(std::fs::File::open("/proc/self/exe").ok()?);
        let elf = ElfFile64::<NativeEndian, _>::parse(&file).ok()?;
        // SAFETY: this only reads a value that the kernel gave the process.
        let entry = unsafe { libc::getauxval(libc::AT_ENTRY) };
        let wanted = (address as u64).wrapping_sub(entry).wrapping_add(elf.entry());
        elf.symbols().filter(ObjectSymbol::is_definition).find_map(|symbol| {
            let offset = wanted.checked_sub(symbol.address()).filter(|&at| at < symbol.size())?;
            Some((symbol.name().ok()?.to_owned(), offset))
        })
    };
    let mut known = lock(&KNOWN);
    if known.len() > 1000 {
        known.clear();
    }
    known.entry(address).or_insert_with(search).clone()
}

/// The name of the function that holds `address`, if it is exported or the executable's.
fn function(address: usize) -> Option<String> {
    if Globals::in_executable(address) {
        return in_executable(address).map(|(name, _)| name);
    }
    // SAFETY: zeros are a valid `Dl_info`, and a name lives as long as the code that is running.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(std::ptr::without_provenance(address), &mut found);
        (!found.dli_sname.is_null())
            .then(|| CStr::from_ptr(found.dli_sname).to_string_lossy().into_owned())
    }
}

#[allow(improper_ctypes, reason = "the unwinder only passes the pointer on")]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, &mut Vec<usize>) -> c_int,
        addresses: &mut Vec<usize>,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// The C routine that this thread is in.
pub(super) fn entry_point() -> Option<String> {
    extern "C" fn visit(frame: *mut c_void, addresses: &mut Vec<usize>) -> c_int {
        // SAFETY: the unwinder gave this frame. A return address lies just after its call.
        addresses.push(unsafe { _Unwind_GetIP(frame) }.wrapping_sub(1));
        // Anything but 0 ends the walk.
        (addresses.len() >= 32).into()
    }
    let mut addresses = Vec::new();
    // SAFETY: the walk only reads this thread's stack.
    unsafe { _Unwind_Backtrace(visit, &mut addresses) };
    addresses.into_iter().find_map(|address| {
        let name = function(address)?;
        let routine = name.strip_prefix("farside_")?;
        Some(routine.strip_prefix("observed_").unwrap_or(routine).to_owned())
    })
}

/// The line of the C program that called the library, if it was compiled with `-g`.
pub(crate) fn source_line() -> Option<String> {
    caller(&std::backtrace::Backtrace::force_capture())
}

/// The innermost line of a backtrace that is not Farside's.
pub(super) fn caller(backtrace: &std::backtrace::Backtrace) -> Option<String> {
    // Each frame is a line with its number and name, and then perhaps one with `at file:line:column`.
    let text = backtrace.to_string();
    let beyond_the_program = |line: &str| {
        let name = line.split_once(": ").map_or("", |(_, name)| name);
        ["__libc_start", "start_thread", "__run_exit"].iter().any(|start| name.starts_with(start))
    };
    let lines = text.lines().take_while(|line| !beyond_the_program(line));
    lines.filter_map(|line| line.trim_start().strip_prefix("at ")).find_map(|place| {
        let with_column = place.rsplit_once(':').and_then(|(rest, _)| rest.rsplit_once(':'));
        let (file, line) = with_column
            .filter(|(_, line)| line.parse::<u32>().is_ok())
            .or_else(|| place.rsplit_once(':'))?;
        let ours = [".rs", "_stubs.c", "/shmem.h"].iter().any(|end| file.ends_with(end));
        (!ours).then(|| format!("{}:{line}", file.trim_start_matches("./")))
    })
}
