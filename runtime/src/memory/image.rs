//! Reads the executable's program headers. Nothing here allocates.

use libc::{Elf64_Phdr, PF_W, PT_GNU_RELRO, PT_INTERP, PT_LOAD, PT_NOTE};
use std::ops::Range;

/// One loaded segment's addresses.
struct Part {
    header: &'static Elf64_Phdr,
    addresses: Range<usize>,
}

fn parts(kind: u32) -> impl Iterator<Item = Part> {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        out: *mut libc::c_void,
    ) -> i32 {
        // SAFETY: the loader describes the executable first, whose headers stay mapped for good,
        // and `out` is the pair below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            out.cast::<(usize, &[Elf64_Phdr])>().write(((*info).dlpi_addr as usize, headers));
        }
        1
    }
    let mut found: (usize, &'static [Elf64_Phdr]) = (0, &[]);
    // SAFETY: the callback writes only `found`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut found).cast()) };
    let (bias, headers) = found;
    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
        let start = bias + header.p_vaddr as usize;
        Part { header, addresses: start..start + header.p_memsz as usize }
    })
}

/// Whether libc is linked into the executable.
pub(crate) fn is_static() -> bool {
    parts(PT_INTERP).next().is_none()
}

/// The whole pages that the program can write: `.data`, `.bss` and their kin.
pub(crate) fn writable() -> impl Iterator<Item = Range<usize>> {
    let page = rustix::param::page_size();
    let relocated = parts(PT_GNU_RELRO).next().map_or(0..0, |part| part.addresses);
    parts(PT_LOAD).filter(|part| part.header.p_flags & PF_W != 0).filter_map(move |part| {
        let Range { start, end } = part.addresses;
        let start =
            if relocated.start < end && start < relocated.end { relocated.end } else { start };
        (start < end).then(|| start / page * page..end.next_multiple_of(page))
    })
}

/// The pages of zeros that the loader added, with no file behind them.
pub(crate) fn zero_filled() -> impl Iterator<Item = Range<usize>> {
    parts(PT_LOAD).map(|part| {
        let from_file = part.addresses.start + part.header.p_filesz as usize;
        from_file.next_multiple_of(rustix::param::page_size())..part.addresses.end
    })
}

/// Whether `len` bytes at `address` belong to the executable.
pub(crate) fn contains(address: usize, len: usize) -> bool {
    parts(PT_LOAD).any(|part| holds(&part, address, len))
}

/// Whether `len` bytes at `address` are constants of the executable.
pub(crate) fn is_constant(address: usize, len: usize) -> bool {
    let read_only = parts(PT_LOAD).filter(|part| part.header.p_flags & PF_W == 0);
    read_only.chain(parts(PT_GNU_RELRO)).any(|part| holds(&part, address, len))
}

fn holds(part: &Part, address: usize, len: usize) -> bool {
    part.addresses.contains(&address) && len <= part.addresses.end - address
}

/// Tells executables apart, by their layout and their notes, which hold the build id.
pub(crate) fn identity() -> u64 {
    let layout = parts(PT_LOAD)
        .map(|part| crate::host::fingerprint((part.header.p_vaddr, part.header.p_memsz)));
    let notes =
        parts(PT_NOTE).filter(|part| is_constant(part.addresses.start, part.addresses.len()));
    let notes = notes.map(|Part { addresses, .. }| {
        let start = std::ptr::with_exposed_provenance::<u8>(addresses.start);
        // SAFETY: the note is mapped and never written.
        crate::host::fingerprint(unsafe { std::slice::from_raw_parts(start, addresses.len()) })
    });
    layout.chain(notes).fold(0, |all, one| crate::host::fingerprint((all, one)))
}
