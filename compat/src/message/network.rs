//! Records to and from other nodes, as messages of the runtime, which orders and batches them.
//!
//! A record goes straight to the engine if the thread that receives it may enter. Otherwise it waits
//! in the mail, and so does every record after it.

use super::protocol::{Engine, Header};
use super::try_enter;
use crate::{Data, Result};
use farside_runtime::Job;
use farside_runtime::net::{Incoming, Net};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// The kind of message, among the runtime's.
const KIND: u8 = 0;

/// The sender, header and payload length of each record, and their payloads side by side.
type Mail = (Vec<(usize, Header, usize)>, Vec<u8>);

static MAIL: Mutex<Mail> = Mutex::new((Vec::new(), Vec::new()));
static HAS_MAIL: AtomicBool = AtomicBool::new(false);

fn net() -> &'static Net {
    Job::current().ok().and_then(Job::net).expect("a job that spans nodes has a network")
}

/// The longest payload that arrives whole.
pub(super) fn longest() -> usize {
    net().piece()
}

/// Collective.
pub(super) fn start(job: &'static Job) -> Result {
    if job.plan().spans_nodes() {
        net().register(KIND, Box::new(arrive));
        job.launcher().barrier().map_err(farside_runtime::Error::from)?;
    }
    Ok(())
}

fn arrive(Incoming { pe, head, body, .. }: Incoming<'_>) {
    let header = bytemuck::pod_read_unaligned(head);
    if let Some(mut engine) = try_enter() {
        engine.muted = true;
        collect(&mut engine);
        engine.handle(pe, &header, body);
        engine.muted = false;
        return;
    }
    let mut mail = MAIL.lock().unwrap();
    mail.0.push((pe, header, body.len()));
    mail.1.extend_from_slice(body);
    HAS_MAIL.store(true, Ordering::Relaxed);
}

/// Sends what is batched and receives what has come. The caller is outside the engine.
pub(super) fn poll() {
    net().poll();
}

#[inline(always)]
pub(super) fn has_mail() -> bool {
    HAS_MAIL.load(Ordering::Relaxed)
}

/// Hands the mail to the engine, and returns whether there was any.
#[inline(never)]
pub(super) fn collect(engine: &mut Engine) -> bool {
    if !has_mail() {
        return false;
    }
    let (records, payloads) = {
        let mut mail = MAIL.lock().unwrap();
        HAS_MAIL.store(false, Ordering::Relaxed);
        std::mem::take(&mut *mail)
    };
    let mut rest = &payloads[..];
    for (pe, header, len) in records {
        engine.handle(pe, &header, rest.split_off(..len).expect("each record has its payload"));
    }
    true
}

/// Sends a record with these bytes of `data`. Unless it is `urgent` it may wait for company.
#[inline(never)]
pub(super) unsafe fn post(
    pe: usize,
    header: Header,
    data: &Data,
    bytes: Range<usize>,
    urgent: bool,
) {
    let (channel, mut copy) = (net().default_channel(), Vec::new());
    // SAFETY: the caller vouches for the buffer, and the copy has room.
    let body = unsafe {
        match data.as_dense() {
            _ if bytes.is_empty() => &[],
            Some(start) => std::slice::from_raw_parts(start.add(bytes.start), bytes.len()),
            None => {
                copy.resize(bytes.len(), 0);
                data.read(bytes, copy.as_mut_ptr());
                &copy[..]
            }
        }
    };
    let posted = channel.post(pe, KIND, bytemuck::bytes_of(&header), body);
    posted.unwrap_or_else(|cause| farside_runtime::fatal("sending a message", cause));
    if urgent {
        channel.push();
    }
}
