//! The queues of posted receives and of unexpected messages.
//!
//! Most matches are near the front of a plain queue. A search that gets further than that moves the
//! whole queue into an ordered index, where a match takes logarithmic time whatever the order and
//! the wildcards. Everything in the index is older than everything in the queue.

use crate::abi::{ANY_SOURCE, ANY_TAG};
use crate::{Error, error};
use bytemuck::{Pod, Zeroable};
use farside_runtime::observe::{self, Counter};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// What a message is matched by. A receive may have wildcards.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub(crate) struct Key {
    pub(crate) context: u64,
    pub(crate) source: i32,
    pub(crate) tag: i32,
}

impl Key {
    /// Collectives have the odd contexts, and a PE as their source.
    #[inline(always)]
    pub(super) fn is_collective(self) -> bool {
        self.context & 1 != 0
    }

    /// The error for a receive or a probe whose senders have all finalized.
    pub(super) fn never_sent(self) -> Error {
        let who = match self.source {
            ANY_SOURCE => "every other rank".into(),
            source => format!("rank {source}"),
        };
        error!(ERR_OTHER, "{who} has finalized without sending a message that matches {self}")
    }

    #[inline(always)]
    pub(super) fn accepts(self, message: Self) -> bool {
        (self.context == message.context)
            & ((self.source == message.source) | (self.source == ANY_SOURCE))
            & ((self.tag == message.tag) | (self.tag == ANY_TAG))
    }

    /// The keys of the receives that accept a message, or just this key.
    fn patterns(self, of_message: bool) -> impl Iterator<Item = Self> {
        let Self { context, source, tag } = self;
        let all = [(source, tag), (ANY_SOURCE, tag), (source, ANY_TAG), (ANY_SOURCE, ANY_TAG)];
        let all = all.into_iter().take(if of_message { 4 } else { 1 });
        all.map(move |(source, tag)| Self { context, source, tag })
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let show = |value: i32, any| if value == any { "any".into() } else { value.to_string() };
        write!(f, "(source {}, tag {})", show(self.source, ANY_SOURCE), show(self.tag, ANY_TAG))
    }
}

/// How far a search goes in the plain queue.
const NEAR: usize = 32;

/// Messages, which receives look for, or else receives, which messages look for.
pub(super) struct Queue<T, const MESSAGES: bool> {
    recent: VecDeque<(Key, T)>,
    /// By serial number.
    older: BTreeMap<u64, (Key, T)>,
    index: BTreeSet<(Key, u64)>,
    serial: u64,
}

#[derive(Clone, Copy)]
enum Place {
    Recent(usize),
    Older(u64),
}

impl<T, const MESSAGES: bool> Queue<T, MESSAGES> {
    pub(super) fn new() -> Self {
        Self { recent: VecDeque::new(), older: BTreeMap::new(), index: BTreeSet::new(), serial: 0 }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, Key { context, source, tag }: Key, entry: T) {
        self.append(context, source, tag, entry);
    }

    /// It takes the key in registers, so that the caller need not store it.
    #[inline(never)]
    fn append(&mut self, context: u64, source: i32, tag: i32, entry: T) {
        self.recent.push_back((Key { context, source, tag }, entry));
        if MESSAGES {
            observe::count(Counter::Unexpected, 1);
        }
        let peak = if MESSAGES { Counter::UnexpectedPeak } else { Counter::PostedPeak };
        observe::peak(peak, || self.recent.len() + self.older.len());
    }

    #[inline(always)]
    fn fits(entry: Key, wanted: Key) -> bool {
        if MESSAGES { wanted.accepts(entry) } else { entry.accepts(wanted) }
    }

    /// Removes the oldest entry that matches.
    #[inline(always)]
    pub(super) fn take(&mut self, wanted: Key) -> Option<(Key, T)> {
        observe::timed(
            Counter::MatchTime,
            #[inline(always)]
            || self.search(wanted),
        )
    }

    #[inline(always)]
    fn search(&mut self, wanted: Key) -> Option<(Key, T)> {
        if self.older.is_empty() && Self::fits(self.recent.front()?.0, wanted) {
            return self.recent.pop_front();
        }
        let Key { context, source, tag } = wanted;
        self.search_further(context, source, tag)
    }

    /// As with [`append`](Self::append), the key stays in registers.
    #[inline(never)]
    fn search_further(&mut self, context: u64, source: i32, tag: i32) -> Option<(Key, T)> {
        self.find(Key { context, source, tag }).map(|place| self.remove(place))
    }

    /// The oldest entry that matches.
    pub(super) fn peek(&mut self, wanted: Key) -> Option<&(Key, T)> {
        self.find(wanted).map(|place| match place {
            Place::Recent(position) => &self.recent[position],
            Place::Older(serial) => &self.older[&serial],
        })
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    /// Removes the newest entry under exactly `key` that `chosen` picks.
    pub(super) fn withdraw(&mut self, key: Key, chosen: impl Fn(&T) -> bool) -> Option<T> {
        self.index_all();
        let mut serials = self.index.range((key, 0)..=(key, u64::MAX)).map(|&(_, serial)| serial);
        let serial = serials.rfind(|serial| chosen(&self.older[serial].1))?;
        Some(self.remove(Place::Older(serial)).1)
    }

    #[inline(never)]
    fn find(&mut self, wanted: Key) -> Option<Place> {
        if !self.older.is_empty() {
            let first = |key| self.index.range((key, 0)..=(key, u64::MAX)).next();
            if let Some(serial) =
                wanted.patterns(!MESSAGES).filter_map(first).map(|found| found.1).min()
            {
                return Some(Place::Older(serial));
            }
        }
        let near = self.recent.iter().take(NEAR).position(|entry| Self::fits(entry.0, wanted));
        if near.is_some() || self.recent.len() <= NEAR {
            return near.map(Place::Recent);
        }
        self.index_all();
        self.find(wanted)
    }

    fn index_all(&mut self) {
        for (key, entry) in self.recent.drain(..) {
            self.serial += 1;
            self.index.extend(key.patterns(MESSAGES).map(|key| (key, self.serial)));
            self.older.insert(self.serial, (key, entry));
        }
    }

    #[inline(never)]
    fn remove(&mut self, place: Place) -> (Key, T) {
        let found = match place {
            Place::Recent(position) => self.recent.remove(position),
            Place::Older(serial) => self.older.remove(&serial).inspect(|(key, _)| {
                for key in key.patterns(MESSAGES) {
                    self.index.remove(&(key, serial));
                }
            }),
        };
        found.expect("the place was just found")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn agrees_with_a_list<const MESSAGES: bool>(steps: &[(u8, u64, i32, i32)]) {
        let (mut queue, mut list) = (Queue::<usize, MESSAGES>::new(), Vec::new());
        for (serial, &(action, context, source, tag)) in steps.iter().enumerate() {
            let pushes = action < 3;
            let wild = pushes != MESSAGES;
            let or_any = |value: i32, any| if value == 0 && wild { any } else { value };
            let key =
                Key { context, source: or_any(source, ANY_SOURCE), tag: or_any(tag, ANY_TAG) };
            if pushes {
                queue.push(key, serial);
                list.push((key, serial));
                continue;
            }
            let position = list.iter().position(|entry| Queue::<(), MESSAGES>::fits(entry.0, key));
            assert_eq!(queue.peek(key), position.map(|position| &list[position]));
            assert_eq!(queue.take(key), position.map(|position| list.remove(position)));
        }
        for (key, serial) in list.into_iter().rev() {
            assert_eq!(queue.withdraw(key, |&entry| entry == serial), Some(serial));
        }
        assert!(queue.index.is_empty() && queue.older.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 100, ..Default::default() })]

        #[test]
        fn the_oldest_match_wins(steps in prop::collection::vec((0..5_u8, 0..2_u64, 0..4, 0..6), 0..500)) {
            agrees_with_a_list::<true>(&steps);
            agrees_with_a_list::<false>(&steps);
        }
    }
}
