//! Tagged messages, for collectives.
//!
//! They wait in an inbox until they are asked for. A sender stops once it has sent [`Inbox::allowance`]
//! bytes that the receiver has not taken. The receiver lets it go on if it wants a message that has not come, or if
//! it has itself been stopped for a while, so the limit cannot cause a deadlock between collectives.

use super::channel::{Channel, Then};
use super::landing::{self, Label, Landings, Wanted};
use super::messages::{CREDIT, LEAVING, Outgoing, TAGGED, WATCHING};
use super::wire::Envelope;
use crate::Result;
use bytemuck::{Pod, Zeroable};
use farside_transports::shm;
use std::collections::BTreeMap;
use std::mem;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// The head of a tagged message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    tag: u64,
    label: Label,
}

struct Message {
    label: Label,
    len: usize,
    /// Empty if it has gone to its [`landing`].
    body: Vec<u8>,
}

/// The tagged messages that have come, and the accounts with each peer.
pub(super) struct Inbox {
    shelves: Mutex<Shelves>,
    /// How many messages are waiting.
    waiting: AtomicUsize,
    allowance: u64,
}

#[derive(Default)]
struct Shelves {
    /// By sender, tag and order of arrival.
    messages: BTreeMap<(usize, u64, u64), Message>,
    landings: Landings,
    accounts: BTreeMap<usize, Account>,
    leaving: bool,
    /// Buffers of long messages. The allocator would hand their pages back to the kernel after every collective.
    spare: Vec<Vec<u8>>,
}

/// Byte counts since the start.
#[derive(Default)]
struct Account {
    sent: u64,
    credited: u64,
    received: u64,
    /// Those received that no longer count against the peer, and how many of them it has been told of.
    released: u64,
    told: u64,
    watched: bool,
    watching: bool,
    left: bool,
}

/// The keys of the messages from `pe` with `tag`.
fn shelf(pe: usize, tag: u64) -> RangeInclusive<(usize, u64, u64)> {
    (pe, tag, 0)..=(pe, tag, u64::MAX)
}

/// What a message costs to keep.
fn charge(len: usize) -> u64 {
    len as u64 + 128
}

impl Inbox {
    /// How long a sender is stopped before it lets those go on that it has stopped itself.
    const PATIENCE: Duration = Duration::from_millis(100);

    /// The sizes of buffer that are kept for reuse, and how many.
    const REUSED: Range<usize> = 64 << 10..16 << 20;
    const SPARE: usize = 2;

    pub fn new(window: usize) -> Self {
        Self { shelves: Mutex::default(), waiting: 0.into(), allowance: 2 * window as u64 }
    }

    fn lock(&self) -> MutexGuard<'_, Shelves> {
        self.shelves.lock().unwrap()
    }

    /// # Safety
    /// See [`Net::expect`](super::Net::expect).
    pub unsafe fn expect(&self, wanted: &Wanted) {
        if wanted.buffer.len() >= landing::SHORTEST {
            // SAFETY: the caller's promise.
            unsafe { self.lock().landings.add(wanted) }
        }
    }

    pub fn withdraw(&self, tag: u64) {
        self.lock().landings.remove_all(tag);
    }

    /// Copies what has been `gathered` of a message and its next `piece` to where it is expected, if it is.
    pub fn land(
        &self,
        pe: usize,
        Head { tag, label }: Head,
        envelope: Envelope,
        gathered: &mut Vec<u8>,
        piece: &[u8],
    ) -> bool {
        let landed = envelope.total >= landing::SHORTEST && {
            let Shelves { messages, landings, .. } = &mut *self.lock();
            messages.range(shelf(pe, tag)).next().is_none()
                && landings.fill((pe, tag, label), envelope, gathered, piece)
        };
        if landed {
            self.recycle(mem::take(gathered));
        }
        landed
    }

    /// Takes a whole message of `len` bytes.
    pub fn take(&self, pe: usize, Head { tag, label }: Head, len: usize, body: Vec<u8>) {
        let Shelves { messages, accounts, .. } = &mut *self.lock();
        let account = accounts.entry(pe).or_default();
        account.received += charge(len);
        messages.insert((pe, tag, account.received), Message { label, len, body });
        self.waiting.store(messages.len(), Ordering::Relaxed);
    }

    /// Takes a notice. Returns whether its sender must be told that this PE is leaving.
    pub fn note(&self, pe: usize, kind: u8, number: u128) -> bool {
        let Shelves { accounts, leaving, .. } = &mut *self.lock();
        let account = accounts.entry(pe).or_default();
        match kind {
            CREDIT => account.credited = account.credited.max(number as u64).min(account.sent),
            WATCHING => account.watching = true,
            _ => account.left = true,
        }
        kind == WATCHING && *leaving
    }

    /// An empty buffer for a message of `len` bytes, which may still have to grow.
    pub fn buffer(&self, len: usize) -> Vec<u8> {
        Self::REUSED.contains(&len).then(|| self.lock().spare.pop()).flatten().unwrap_or_default()
    }

    fn recycle(&self, mut buffer: Vec<u8>) {
        if Self::REUSED.contains(&buffer.capacity()) {
            buffer.clear();
            let spare = &mut self.lock().spare;
            spare.truncate(Self::SPARE - 1);
            spare.push(buffer);
        }
    }

    pub fn has_room(&self, pe: usize) -> bool {
        self.lock()
            .accounts
            .get(&pe)
            .is_none_or(|account| account.sent - account.credited < self.allowance)
    }
}

impl Account {
    /// Releases `bytes` more, and returns the total if the peer is to be told.
    fn release(&mut self, bytes: u64, allowance: u64) -> Option<u64> {
        self.released = self.received.min(self.released.saturating_add(bytes));
        (self.released - self.told >= allowance / 2).then(|| {
            self.told = self.released;
            self.told
        })
    }

    /// Releases everything if the peer has been stopped.
    fn forgive(&mut self, allowance: u64) -> Option<u64> {
        (self.received - self.told >= allowance).then(|| self.release(u64::MAX, allowance))?
    }
}

/// These are for the default channel only.
impl Channel {
    /// A failure here is the engine's, which the next operation reports.
    fn notify(&self, pe: usize, kind: u8, number: u64) {
        _ = self.with_link(pe, |state, index| {
            state.links.tell(&self.core, index, kind, number.into(), &[])
        });
    }

    pub(super) fn send_tagged(&self, pe: usize, tag: u64, label: Label, body: &[u8]) -> Result {
        let (core, inbox) = (&*self.core, &self.core.inbox);
        if !inbox.has_room(pe) {
            let deadline = Instant::now() + Inbox::PATIENCE;
            self.until(|_| (inbox.has_room(pe) || Instant::now() > deadline).then_some(()))?;
            if !inbox.has_room(pe) {
                let forgive = |(&pe, account): (&usize, &mut Account)| {
                    Some((pe, account.forgive(inbox.allowance)?))
                };
                let credits: Vec<_> =
                    inbox.lock().accounts.iter_mut().filter_map(forgive).collect();
                credits.into_iter().for_each(|(pe, credit)| self.notify(pe, CREDIT, credit));
                self.until(|_| inbox.has_room(pe).then_some(()))?;
            }
        }
        inbox.lock().accounts.entry(pe).or_default().sent += charge(body.len());
        let head = Head { tag, label };
        self.issue(pe, |state, index| {
            let message = Outgoing::new(TAGGED, bytemuck::bytes_of(&head), body);
            // SAFETY: `issue` waits for the tickets, and there is no reply.
            unsafe { state.links.enqueue(core, index, &message, true) };
            state.links.all[index].hurry = true;
            Then::FreeBuffers
        })
    }

    /// # Safety
    /// See [`Net::try_receive`](super::Net::try_receive).
    pub(super) unsafe fn receive_tagged(&self, wanted: &Wanted) -> Option<(Label, usize)> {
        let (inbox, &Wanted { pe, tag, buffer, .. }) = (&self.core.inbox, wanted);
        // SAFETY: the caller's promise.
        unsafe { inbox.expect(wanted) };
        if inbox.waiting.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let (message, credit) = {
            let Shelves { messages, landings, accounts, .. } = &mut *inbox.lock();
            let key = messages.range(shelf(pe, tag)).next().map(|(&key, _)| key);
            let (message, account) =
                (key.and_then(|key| messages.remove(&key)), accounts.get_mut(&pe)?);
            inbox.waiting.store(messages.len(), Ordering::Relaxed);
            let credit = match &message {
                Some(message) => {
                    landings.remove(pe, tag);
                    account.release(charge(message.len), inbox.allowance)
                }
                None => account.forgive(inbox.allowance),
            };
            (message, credit)
        };
        credit.inspect(|&credit| self.notify(pe, CREDIT, credit));
        let Message { label, len, body } = message?;
        if wanted.suits(label, len) {
            // SAFETY: the buffer has `len` bytes, and the body those or none.
            unsafe { shm::copy(buffer.cast(), body.as_ptr(), body.len()) };
        }
        inbox.recycle(body);
        Some((label, len))
    }

    pub(super) fn has_left(&self, pe: usize) -> bool {
        let (left, watched) = {
            let mut shelves = self.core.inbox.lock();
            let account = shelves.accounts.entry(pe).or_default();
            (account.left, mem::replace(&mut account.watched, true))
        };
        if !watched {
            self.notify(pe, WATCHING, 0);
        }
        left
    }

    /// Tells those who watch that this PE sends no more tagged messages.
    pub(super) fn leave(&self) {
        let watchers: Vec<_> = {
            let mut shelves = self.core.inbox.lock();
            shelves.leaving = true;
            shelves
                .accounts
                .iter()
                .filter(|(_, account)| account.watching)
                .map(|(&pe, _)| pe)
                .collect()
        };
        watchers.into_iter().for_each(|pe| self.notify(pe, LEAVING, 0));
    }
}
