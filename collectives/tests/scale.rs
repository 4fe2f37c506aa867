//! Plays collectives for 100,000 nodes over a simulated network, in which a message takes one
//! round and nothing else takes any time. `docs/performance.md` shows these counts.

use farside_collectives::Prefix;
use farside_collectives::schedule::{Buffer, Schedule, Step};
use std::collections::{HashMap, VecDeque};

const NODES: usize = 100_000;

/// The number of messages, and the length of the longest chain of them.
fn simulate(build: impl Fn(&mut Schedule)) -> (usize, u32) {
    let schedule = |rank| {
        let mut schedule = Schedule::new(rank, NODES);
        build(&mut schedule);
        // A send's peer, a receive's peer as its complement, and `None` for the end of a round.
        let brief = |step: &Step| match *step {
            Step::Send { to, .. } => Some(Some(to as i32)),
            Step::Receive { from, .. } => Some(Some(!(from as i32))),
            Step::Wait => Some(None),
            _ => None,
        };
        schedule.steps().iter().filter_map(brief).collect::<Vec<_>>()
    };
    let steps: Vec<_> = (0..NODES).map(schedule).collect();
    let mut in_flight: Vec<HashMap<usize, VecDeque<u32>>> = vec![HashMap::new(); NODES];
    let mut awaited = vec![Vec::new(); NODES];
    let (mut next, mut clock, mut messages) = (vec![0; NODES], vec![0; NODES], 0);
    let mut runnable: VecDeque<_> = (0..NODES).collect();
    while let Some(rank) = runnable.pop_front() {
        while let Some(&step) = steps[rank].get(next[rank]) {
            match step {
                Some(to @ 0..) => {
                    in_flight[to as usize].entry(rank).or_default().push_back(clock[rank] + 1);
                    runnable.push_back(to as usize);
                    messages += 1;
                }
                Some(from) => awaited[rank].push(!from as usize),
                None => {
                    awaited[rank].retain(|from| {
                        let arrival = in_flight[rank].get_mut(from).and_then(VecDeque::pop_front);
                        arrival.inspect(|&time| clock[rank] = time.max(clock[rank])).is_none()
                    });
                    if !awaited[rank].is_empty() {
                        break;
                    }
                    in_flight[rank].retain(|_, queue| !queue.is_empty());
                }
            }
            next[rank] += 1;
        }
    }
    assert!((0..NODES).all(|rank| next[rank] == steps[rank].len()), "deadlock");
    (messages, clock.into_iter().max().unwrap())
}

#[test]
fn rounds_grow_with_the_logarithm_of_the_nodes() {
    let word = Buffer::Dest.span(0..8);
    let counts = [
        simulate(Schedule::barrier),
        simulate(|schedule| schedule.broadcast(word, 0)),
        simulate(|schedule| schedule.all_reduce(word, word, 8)),
        simulate(|schedule| schedule.scan(word, word, 8, Prefix::Inclusive)),
        simulate(|schedule| schedule.all_gather(Buffer::Dest.span(0..8 * NODES), |rank| 8 * rank)),
    ];
    assert_eq!(
        counts,
        [(1_700_000, 17), (99_999, 16), (1_117_504, 18), (1_568_929, 16), (1_799_982, 17)]
    );
}
