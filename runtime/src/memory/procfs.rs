//! Reads what the kernel says of this process. Nothing here allocates, so it may run while pages
//! are frozen and inside `fork`.

use rustix::fs::{Mode, OFlags, RawDir};
use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(super) fn open(path: &CStr) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Calls `each` on the lines of a file, until it breaks.
pub(super) fn lines(path: &CStr, mut each: impl FnMut(&[u8]) -> ControlFlow<()>) -> io::Result<()> {
    let (file, mut buffer, mut kept) = (open(path)?, [0; 6 << 10], 0);
    loop {
        if kept == buffer.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let read = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut buffer[kept..]))?;
        if read == 0 {
            return Ok(());
        }
        let (end, mut start) = (kept + read, 0);
        while let Some(len) = buffer[start..end].iter().position(|&byte| byte == b'\n') {
            if each(&buffer[start..start + len]).is_break() {
                return Ok(());
            }
            start += len + 1;
        }
        buffer.copy_within(start..end, 0);
        kept = end - start;
    }
}

/// Calls `each` with the open folder and each entry whose name is a number.
pub(super) fn numbered(
    path: &CStr,
    mut each: impl FnMut(BorrowedFd, &CStr, i32),
) -> io::Result<()> {
    let (folder, mut buffer) = (open(path)?, [MaybeUninit::uninit(); 2048]);
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        if let Some(number) = number(entry.file_name().to_bytes(), 10) {
            each(folder.as_fd(), entry.file_name(), number as i32);
        }
    }
    Ok(())
}

pub(super) fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

fn number(text: &[u8], radix: u32) -> Option<usize> {
    usize::from_str_radix(str::from_utf8(text).ok()?, radix).ok()
}

/// One line of `/proc/self/maps`.
pub(super) struct Mapping<'a> {
    pub addresses: Range<usize>,
    /// As `rw-p` or `rw-s`.
    pub access: &'a [u8],
    pub offset: usize,
    pub inode: u64,
    /// The first word of its name.
    pub name: &'a [u8],
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = fields(line);
        let mut bounds = fields.next()?.split(|&byte| byte == b'-').map(|bound| number(bound, 16));
        Some(Self {
            addresses: bounds.next()??..bounds.next()??,
            access: fields.next()?,
            offset: number(fields.next()?, 16)?,
            inode: number(fields.nth(1)?, 10)? as u64,
            name: fields.next().unwrap_or_default(),
        })
    }
}

/// Calls `each` on every mapping.
pub(super) fn mappings(mut each: impl FnMut(Mapping)) -> io::Result<()> {
    lines(c"/proc/self/maps", |line| {
        Mapping::parse(line).map(&mut each);
        ControlFlow::Continue(())
    })
}
