//! PMI-1: lines of `key=value` words on a stream socket, each request answered by one line.
//!
//! Between our own client and server there are three extensions, none of which has a reply:
//!
//! | Request | Meaning |
//! |---|---|
//! | `cmd=active value=0\|1` | Whether the other PEs depend on this one |
//! | `cmd=abort exitcode=N text=BASE64` | The usual abort, with a line for the server to print |
//! | `cmd=exec_failed errno=N` | The program could not be started |

mod client;
mod server;
#[cfg(test)]
mod tests;

pub use client::{Client, abort};
pub use server::{Event, Server, Stage};

use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::fd::AsFd;
use rustix::net::SendFlags;

/// The longest line that either side accepts.
const MAX_LINE: usize = 32 << 10;

/// The value of `key` in `line`. Servers differ in which fields they send, and in what order.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Sends `line` and its newline in one write, as Slurm requires.
pub fn send(socket: impl AsFd, line: &str) -> rustix::io::Result<()> {
    let line = format!("{line}\n");
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        let send = || rustix::net::send(&socket, rest, SendFlags::NOSIGNAL);
        rest = &rest[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}

/// Cuts a stream of bytes into lines.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// Reads once from `socket`. Returns the number of bytes, which is 0 at its end.
    pub fn fill(&mut self, socket: impl AsFd) -> rustix::io::Result<usize> {
        if self.0.len() > MAX_LINE {
            return Err(rustix::io::Errno::MSGSIZE);
        }
        self.0.reserve(1024);
        rustix::io::retry_on_intr(|| {
            rustix::io::read(&socket, rustix::buffer::spare_capacity(&mut self.0))
        })
    }

    /// Takes the next complete line.
    pub fn take(&mut self) -> Option<String> {
        let end = self.0.iter().position(|&byte| byte == b'\n')?;
        let line = String::from_utf8_lossy(&self.0[..end]).into_owned();
        self.0.drain(..=end);
        Some(line)
    }
}
