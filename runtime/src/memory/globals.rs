//! The executable's global and static variables, as symmetric memory.

use super::adopt::{Backing, Stretch};
use super::{fork, hazards, image};
use farside_transports::library::without_signals;
use farside_transports::shm::MemoryFile;
use rustix::mm::MapFlags;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

/// Where the globals are. A global's offset in a segment is its distance from the first range.
#[derive(Debug)]
pub struct Globals {
    ranges: Vec<Range<usize>>,
}

static GLOBALS: OnceLock<Globals> = OnceLock::new();
static BACKING: OnceLock<Backing> = OnceLock::new();
static WHY_NOT_ADOPTED: OnceLock<String> = OnceLock::new();

/// The symmetric globals. A Rust program has none.
pub fn globals() -> Option<&'static Globals> {
    GLOBALS.get().filter(|globals| !globals.ranges.is_empty())
}

/// Makes the executable's globals symmetric, and adopts them if that is safe. Where it is not,
/// peers reach them by messages. Later calls do nothing.
///
/// `at_start_up` says that no code of the executable has run yet. In a fully static executable only
/// the pages in `before_libc` count, because a forked child writes libc's own data before any fork
/// handler runs.
///
/// # Safety
/// `at_start_up` is true only in a constructor that runs before the executable's own.
pub unsafe fn expose_globals(at_start_up: bool, before_libc: &[Range<usize>]) {
    let ranges = if image::is_static() {
        before_libc.iter().filter(|range| !range.is_empty()).cloned().collect()
    } else {
        image::writable().collect()
    };
    if GLOBALS.set(Globals { ranges }).is_err() {
        return;
    }
    let Some(globals) = globals() else { return };
    let refusal = if !at_start_up {
        "the library was loaded after the program started".to_owned()
    } else if !rustix::fs::stat("/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3) {
        "another library had started threads".to_owned()
    } else {
        // SAFETY: the folder above has one entry, so this is the only thread.
        let Err(cause) = (unsafe { globals.adopt() }) else { return };
        cause.to_string()
    };
    WHY_NOT_ADOPTED.get_or_init(|| refusal);
}

/// The file and the pages of the globals, if they are adopted.
pub(super) fn adopted() -> Option<(&'static Backing, impl Iterator<Item = Stretch>)> {
    Some((BACKING.get().filter(|_| !fork::is_child())?, globals()?.stretches()))
}

impl Globals {
    fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let base = self.span().start;
        self.ranges
            .iter()
            .map(move |pages| Stretch { pages: pages.clone(), offset: pages.start - base })
    }

    /// On an error nothing has changed.
    ///
    /// # Safety
    /// This is the only thread, and the first call.
    unsafe fn adopt(&self) -> io::Result<()> {
        let backing = Backing::new(MemoryFile::create(c"farside-globals", self.span().len())?)?;
        // SAFETY: nothing else runs from the first copy to the last mapping.
        without_signals(|| unsafe {
            for stretch in self.stretches() {
                let zeros =
                    image::zero_filled().find(|zeros| hazards::overlap(zeros, &stretch.pages));
                backing.save(&stretch, &zeros.unwrap_or_default())?;
            }
            let sharing = MapFlags::SHARED | MapFlags::NORESERVE;
            self.stretches().for_each(|stretch| backing.map(&stretch, sharing));
            io::Result::Ok(())
        })?;
        BACKING.get_or_init(|| backing);
        fork::register_handlers();
        hazards::note_early_start();
        Ok(())
    }

    /// Whether `address` is code or data of the executable.
    pub fn in_executable(address: usize) -> bool {
        image::contains(address, 1)
    }

    /// The address ranges, in rising order.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// From the start of the first range to the end of the last.
    pub fn span(&self) -> Range<usize> {
        self.ranges[0].start..self.ranges[self.ranges.len() - 1].end
    }

    /// Whether one range holds all `len` bytes at `address`.
    pub fn hold(&self, address: usize, len: usize) -> bool {
        self.ranges.iter().any(|range| range.contains(&address) && len <= range.end - address)
    }

    /// The file that they live in, if they were adopted.
    pub(crate) fn file(&self) -> Option<&'static MemoryFile> {
        adopted().map(|(backing, _)| &backing.file)
    }

    pub(crate) fn log(&self) {
        match WHY_NOT_ADOPTED.get() {
            Some(why) => tracing::info!("peers reach the globals by messages, because {why}"),
            None => tracing::debug!("globals at {:x?} are shared", self.ranges),
        }
    }
}
