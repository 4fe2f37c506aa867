//! Names for addresses, and for the call that a thread is in. All of it is slow.

use super::lock;
use crate::Job;
use crate::memory::Globals;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};
use std::collections::BTreeMap;
use std::ffi::CStr;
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
    const MOST_KNOWN: usize = 1000;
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
    if known.len() > MOST_KNOWN {
        known.clear();
    }
    known.entry(address).or_insert_with(search).clone()
}

/// The file of the library that holds `address`, and the name of its function if that is exported.
fn in_library(address: usize) -> [Option<String>; 2] {
    // SAFETY: zeros are a valid `Dl_info`, and its names live as long as the library.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(std::ptr::without_provenance(address), &mut found);
        [found.dli_fname, found.dli_sname].map(|name| {
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        })
    }
}

/// The return addresses of a thread's innermost calls.
pub(super) struct Stack(Vec<usize>);

impl Stack {
    /// Enough to get from inside the library to the program.
    const DEPTH: usize = 32;

    pub(super) fn capture() -> Self {
        let mut addresses = Vec::new();
        backtrace::trace(|frame| {
            addresses.push(frame.ip().addr());
            addresses.len() < Self::DEPTH
        });
        Self(addresses)
    }

    /// The C routine that the thread is in.
    pub(super) fn entry_point(&self) -> Option<String> {
        // A return address lies just after its call.
        self.0.iter().map(|address| address.wrapping_sub(1)).find_map(|address| {
            let name = if Globals::in_executable(address) {
                in_executable(address)?.0
            } else {
                in_library(address)[1].take()?
            };
            let routine = name.strip_prefix("farside_")?;
            Some(routine.strip_prefix("observed_").unwrap_or(routine).to_owned())
        })
    }

    /// The innermost line that is not Farside's, in a C program that was compiled with `-g`.
    pub(super) fn caller(&self) -> Option<String> {
        // The C library is beyond the program, and its own lines take a long time to load.
        let in_libc =
            |address| in_library(address)[0].take().is_some_and(|file| file.contains("/libc.so"));
        self.0.iter().take_while(|&&address| !in_libc(address)).find_map(|&address| {
            let mut places = Vec::new();
            backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
                places.extend(
                    symbol.filename().map(|file| file.display().to_string()).zip(symbol.lineno()),
                );
            });
            let ours =
                |file: &str| [".rs", "_stubs.c", "/shmem.h"].iter().any(|end| file.ends_with(end));
            let (file, line) = places.into_iter().find(|(file, _)| !ours(file))?;
            Some(format!("{file}:{line}"))
        })
    }
}

/// The line of the C program that called the library.
pub(crate) fn source_line() -> Option<String> {
    Stack::capture().caller()
}
