//! The PE's side of PMI-1.
//!
//! A value travels as Base64 followed by a full stop, cut into pieces that the server accepts,
//! under the keys `RANK.KEY.PIECE`.
//!
//! One barrier and one other request may be outstanding together, because a progress thread may
//! have to look up a peer that cannot reach the barrier until it is answered. Whichever thread
//! reads the socket files each reply in the slot for its kind.

use super::{BASE64, Lines, MAX_LINE, field, send};
use crate::environment::PmiContact;
use crate::launcher::Protocol;
use crate::{Error, lock};
use base64::Engine;
use rustix::fd::AsRawFd;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Slurm takes 1,024 bytes for a whole request.
const PORTABLE_PIECE: usize = 768;

pub struct Client {
    contact: PmiContact,
    store: String,
    piece: usize,
    /// Held from a request to its reply. Index 1 is for barriers.
    turns: [Mutex<()>; 2],
    sending: Mutex<()>,
    inbox: Mutex<Inbox>,
    filed: Condvar,
}

struct Inbox {
    /// Absent while a thread is reading.
    lines: Option<Lines>,
    replies: [Option<String>; 2],
}

impl Client {
    pub fn connect(contact: PmiContact) -> Result<Self, Error> {
        rustix::io::fcntl_setfd(contact.socket, rustix::io::FdFlags::CLOEXEC).map_err(lost)?;
        let mut client = Self {
            contact,
            store: String::new(),
            piece: MAX_LINE / 2,
            turns: Default::default(),
            sending: Mutex::default(),
            inbox: Mutex::new(Inbox { lines: Some(Lines::default()), replies: [None, None] }),
            filed: Condvar::new(),
        };
        client.request("init", " pmi_version=1 pmi_subversion=1", "response_to_init")?;
        if contact.ours {
            crate::job::lifeline::hold();
        } else {
            let reply = client.request("get_maxes", "", "maxes")?;
            let limit = field(&reply, "vallen_max").and_then(|limit| limit.parse::<usize>().ok());
            // The limit counts C's terminator.
            client.piece = limit.ok_or_else(|| unexpected(&reply))?.clamp(2, PORTABLE_PIECE) - 1;
            let reply = client.request("get_my_kvsname", "", "my_kvsname")?;
            client.store = field(&reply, "kvsname").ok_or_else(|| unexpected(&reply))?.into();
        }
        Ok(client)
    }

    fn request(&self, command: &str, fields: &str, answer: &str) -> Result<String, Error> {
        let slot = usize::from(answer == "barrier_out");
        let _turn = lock(&self.turns[slot]);
        self.send(&format!("cmd={command}{fields}"))?;
        let reply = self.receive(slot)?;
        if field(&reply, "cmd") != Some(answer) || field(&reply, "rc").is_some_and(|rc| rc != "0") {
            return Err(unexpected(&reply));
        }
        Ok(reply)
    }

    fn send(&self, line: &str) -> Result<(), Error> {
        let _sending = lock(&self.sending);
        // Slurm drops a request that it reads together with another. That can happen only just
        // after a barrier request, as all others are answered before the next is sent.
        while !self.contact.ours && self.unread_by_server() {
            std::thread::sleep(Duration::from_micros(100));
        }
        send(self.contact.socket, line).map_err(lost)
    }

    fn unread_by_server(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request stores one `int`.
        unsafe { libc::ioctl(self.contact.socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes > 0
    }

    fn receive(&self, slot: usize) -> Result<String, Error> {
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(reply) = inbox.replies[slot].take() {
                return Ok(reply);
            }
            let Some(mut lines) = inbox.lines.take() else {
                inbox = self.filed.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(inbox);
            let reply = self.read_line(&mut lines);
            inbox = lock(&self.inbox);
            inbox.lines = Some(lines);
            self.filed.notify_all();
            let reply = reply?;
            let kind = usize::from(field(&reply, "cmd") == Some("barrier_out"));
            inbox.replies[kind] = Some(reply);
        }
    }

    fn read_line(&self, lines: &mut Lines) -> Result<String, Error> {
        loop {
            if let Some(line) = lines.take() {
                return Ok(line);
            }
            if lines.fill(self.contact.socket).map_err(lost)? == 0 {
                return Err(Error("the launcher closed its connection".into()));
            }
        }
    }

    fn name(&self, rank: usize, key: &str, piece: usize) -> String {
        format!(" kvsname={} key={rank}.{key}.{piece}", self.store)
    }
}

impl Protocol for Client {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.contact.rank, self.contact.size)
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        let text = BASE64.encode(value) + ".";
        for (index, start) in (0..text.len()).step_by(self.piece).enumerate() {
            let piece = &text[start..text.len().min(start + self.piece)];
            let name = self.name(self.contact.rank, key, index);
            self.request("put", &format!("{name} value={piece}"), "put_result")?;
        }
        Ok(())
    }

    fn barrier(&self) -> Result<(), Error> {
        self.request("barrier_in", "", "barrier_out").map(drop)
    }

    fn get(&self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        let mut text = String::new();
        for index in 0.. {
            let reply = self.request("get", &self.name(rank, key, index), "get_result")?;
            text += field(&reply, "value").ok_or_else(|| unexpected(&reply))?;
            if text.ends_with('.') {
                break;
            }
        }
        BASE64.decode(&text[..text.len() - 1]).map_err(|_| unexpected(&text))
    }

    fn set_active(&self, active: bool) {
        if self.contact.ours {
            // If the supervisor is gone, so are we in a moment.
            let _ = self.send(&format!("cmd=active value={}", u8::from(active)));
        }
    }

    fn finalize(&self) {
        // The process is exiting, and nothing could be done about a failure.
        let _ = self.request("finalize", "", "finalize_ack");
    }
}

/// Asks the launcher to end the job, and returns whether the request was sent. Needs no
/// [`Client`] and takes no lock. Only our own server understands `message`.
pub fn abort(contact: PmiContact, status: i32, message: Option<&str>) -> bool {
    let mut line = format!("cmd=abort exitcode={status}");
    if let Some(message) = message {
        line += " text=";
        BASE64.encode_string(&message.as_bytes()[..message.len().min(MAX_LINE / 2)], &mut line);
    }
    send(contact.socket, &line).is_ok()
}

fn lost(error: rustix::io::Errno) -> Error {
    Error(format!("the connection to the launcher failed: {error}"))
}

fn unexpected(reply: &str) -> Error {
    Error(format!("the launcher answered {reply:?}"))
}
