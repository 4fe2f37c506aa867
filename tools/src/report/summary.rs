//! Adds up a trace. No number in a file can make a `u128` overflow.

use super::read::{Event, Operation, Trace};
use std::collections::BTreeMap;

/// The heat map has at most so many rows, and beyond that joins neighbouring PEs.
const MOST_ROWS: usize = 256;

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub transfers: u128,
    pub bytes: u128,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.transfers += other.transfers;
        self.bytes += other.bytes;
    }
}

/// Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub calls: u128,
    pub time: u128,
    pub waited: u128,
    pub bytes: u128,
}

#[derive(Default)]
pub(super) struct Pe {
    pub cost: Cost,
    /// The time from init to finalize, or to the last event.
    pub span: u128,
}

impl Pe {
    /// Time computing, working in Farside and waiting in it. Calls of several threads add up.
    pub fn shares(&self) -> [u128; 3] {
        let Cost { time, waited, .. } = self.cost;
        [self.span.saturating_sub(time), time.saturating_sub(waited), waited.min(time)]
    }
}

#[derive(Default)]
pub(super) struct Summary {
    pub pes: BTreeMap<usize, Pe>,
    pub routines: BTreeMap<String, Cost>,
    /// The number of PEs in a row or column of the heat map.
    pub group: usize,
    /// By the group that the data comes from, and the one that it goes to.
    pub pairs: BTreeMap<(usize, usize), Traffic>,
    /// The same for the bytes of collectives.
    pub collectives: BTreeMap<(usize, usize), u128>,
    /// By the `ilog2` of their size.
    pub sizes: BTreeMap<Option<u32>, Traffic>,
    pub notes: Vec<String>,
}

impl Summary {
    pub fn of(trace: &Trace) -> Self {
        let size = trace.header.pes;
        let (group, notes) = (size.div_ceil(MOST_ROWS), trace.notes.clone());
        let mut summary = Self { group, notes, ..Self::default() };
        let (mut damaged, mut unfinished) = (Vec::new(), Vec::new());
        for file in &trace.files {
            let mut timeline = Timeline::default();
            let lines = file.events(size, |event, _| {
                if timeline.follow(event) {
                    summary.add(file.pe, event);
                }
                for &(from, bytes) in &event.args.from {
                    let cell = (from / group, file.pe / group);
                    *summary.collectives.entry(cell).or_default() += u128::from(bytes);
                }
            });
            summary.pes.entry(file.pe).or_default().span = timeline.span();
            if !timeline.finished {
                let wait = timeline.waiting_for.map(|what| format!(" (waiting in {what})"));
                unfinished.push(format!("{}{}", file.pe, wait.unwrap_or_default()));
            }
            if lines > 0 {
                damaged.push(format!("{} ({lines})", file.pe));
            }
        }
        let missing = (0..size).filter(|pe| !summary.pes.contains_key(pe)).map(|pe| pe.to_string());
        let notes = [
            listed("No trace was found of", size - trace.files.len(), missing),
            listed("Damaged lines were left out for", damaged.len(), damaged),
            listed("The trace ends before finalize for", unfinished.len(), unfinished),
        ];
        summary.notes.extend(notes.into_iter().flatten());
        summary
    }

    fn add(&mut self, pe: usize, event: &Event<'_>) {
        let args = &event.args;
        let (calls, time, transfers) = match event.ph {
            'X' => (1, nanoseconds(event.dur), 1),
            _ => (args.calls, args.ns.into(), args.transfers),
        };
        let routine = self.routines.entry(event.name.to_owned()).or_default();
        for cost in [routine, &mut self.pes.entry(pe).or_default().cost] {
            cost.calls += u128::from(calls);
            cost.time += time;
            cost.waited += u128::from(args.wait);
            cost.bytes += u128::from(args.bytes);
        }
        let (from, to) = match args.op {
            // A message counts once, at its sender.
            None | Some(Operation::Receive) => return,
            Some(Operation::Get) => (args.pe, pe),
            Some(_) => (pe, args.pe),
        };
        let traffic = Traffic { transfers: transfers.into(), bytes: args.bytes.into() };
        *self.pairs.entry((from / self.group, to / self.group)).or_default() += traffic;
        *self.sizes.entry((args.bytes / transfers.max(1)).checked_ilog2()).or_default() += traffic;
    }
}

/// When one PE was between init and finalize, which it may have been several times.
#[derive(Default)]
struct Timeline {
    /// The length of the periods that have ended.
    ended: u128,
    /// When the latest period began, and the latest time that is known of it.
    since: u128,
    last: u128,
    finished: bool,
    /// The long wait that no call has followed.
    waiting_for: Option<String>,
}

impl Timeline {
    /// Takes the PE's next event, and returns whether it is about a routine.
    fn follow(&mut self, event: &Event<'_>) -> bool {
        let at = nanoseconds(event.ts + event.dur);
        match event.name {
            _ if event.ph == 'M' => {}
            "farside_begin" => (self.since, self.finished) = (at, false),
            "farside_end" => {
                self.ended += at.saturating_sub(std::mem::replace(&mut self.since, at));
                self.finished = true;
            }
            // A wait that never ended has no length, and must not pass for computing.
            "farside_waiting" => self.waiting_for.clone_from(&event.args.waiting_for),
            _ => {
                (self.last, self.waiting_for) = (self.last.max(at), None);
                return true;
            }
        }
        false
    }

    fn span(&self) -> u128 {
        self.ended + if self.finished { 0 } else { self.last.saturating_sub(self.since) }
    }
}

fn nanoseconds(microseconds: f64) -> u128 {
    ((microseconds * 1e3).round() as u64).into()
}

/// A sentence that names the first few of `count` PEs.
fn listed(lead: &str, count: usize, pes: impl IntoIterator<Item = String>) -> Option<String> {
    let shown: Vec<_> = pes.into_iter().take(8).collect();
    let more = if count > shown.len() {
        format!(" and {} more", count - shown.len())
    } else {
        String::new()
    };
    (count > 0).then(|| format!("{lead} PE {}{more}", shown.join(", ")))
}
