//! Lost peers, and packets that are not what they should be.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every buffer outlives its operation")]

use super::*;
use crate::Completion::Blocking;
use crate::net::port::Port;
use crate::net::receive::Receiver;
use crate::net::wire::{Blocks, Envelope, HEADER, Header, REPLIES, Words};
use crate::observe::{Counter, Counting};
use crate::{Atomic, AtomicOp, Width};
use farside_transports::fabric::Events;
use farside_transports::strict::Random;

#[test]
fn a_dead_peer_or_a_cut_link_is_named() {
    for seed in seeds(8) {
        let noticed = seed < 4;
        let timeout = (!noticed).then_some(Duration::from_millis(200));
        let job = TestJob::new(seed, 3, Options { timeout, ..Options::default() });
        let (channel, data) = (job.nets[0].default_channel(), [1; 5000]);
        let put = || {
            unsafe { channel.put(2, HEAP, data.as_ptr(), data.len(), Blocking) }
                .and_then(|()| channel.quiet())
        };
        let outcome = put().and_then(|()| put()).and_then(|()| {
            job.network.cut(&job.addresses[2], noticed);
            put()
        });
        let message = outcome.unwrap_err().to_string();
        let cause =
            if noticed { "the connection was reset" } else { "it has not answered for 0.2 s" };
        assert!(
            message.starts_with(&format!("lost contact with PE 2 on host2: {cause}")),
            "{message}"
        );
    }
}

#[test]
fn packets_that_come_before_their_turn_are_counted() {
    let _counting = Counting::start();
    for seed in seeds(12) {
        TestJob::new(seed, 2, Options::default()).run(|pe, net| {
            (0..50).for_each(|tag| net.send(1 - pe, tag, [0; 2], &[]).unwrap());
        });
    }
    let peak = Counter::OutOfSequencePeak.read();
    assert!((1..=Counter::OutOfSequence.read()).contains(&peak));
}

fn header() -> Header {
    Header { key: TestJob::KEY, pe: 0, port: 0, flags: 0, sequence: 0, acknowledged: 0 }
}

fn packet(header: Header, records: &[(Words, &[u8])]) -> Vec<u8> {
    let records = records.iter().flat_map(|(words, data)| [words.bytes(), data].concat());
    bytemuck::bytes_of(&header).iter().copied().chain(records).collect()
}

/// Gives `packet` to a port that has seen none before. Returns why it was refused, and whether memory changed.
fn feed(job: &mut TestJob, packet: &[u8]) -> (Option<String>, bool) {
    let net = &mut job.nets[0];
    if let Some(thread) = net.thread.get_mut().unwrap().take() {
        crate::net::thread::stop(&net.default.core, thread);
    }
    let core = Arc::get_mut(&mut net.default.core).unwrap();
    let port = Port::new(core, 0, core.fabric.worker().unwrap());
    let reachable = HEAP + GLOBALS;
    job.memories[0].heap_end.store(reachable, Ordering::Relaxed);
    Receiver { core, links: &mut port.lock().links }.message(packet);

    let memory = job.memories[0].read(0..reachable + GLOBALS);
    let blank = |range: Range<usize>| memory[range] == [0; GLOBALS];
    assert!(
        blank(GLOBALS..HEAP) && blank(reachable..memory.len()),
        "{packet:x?} wrote out of bounds"
    );
    // SAFETY: the segment is longer, and no other thread runs.
    unsafe { job.memories[0].at(0).write_bytes(0, memory.len()) };
    (
        core.failure.take().map(|failure| failure.to_string()),
        !blank(0..GLOBALS) || !blank(HEAP..reachable),
    )
}

#[test]
fn a_bad_record_is_named_and_nothing_in_its_packet_takes_effect() {
    let mut job = TestJob::new(0, 1, Options::default());
    let good = (Words::put(HEAP, 2), &[1_u8, 2][..]);
    assert_eq!(feed(&mut job, &packet(header(), &[good])), (None, true));
    assert_eq!(
        feed(&mut job, &packet(Header { key: TestJob::KEY ^ 1, ..header() }, &[good])),
        (None, false)
    );

    let blocks = Blocks { first: HEAP, block: 1, count: 2, stride: -1 };
    let envelope = Envelope { kind: 5, at: 0, total: 0, reply_len: 0 };
    let bad_records: [(Words, &[u8], &str); 8] = [
        (Words::put(GLOBALS - 1, 2), &[1, 2], "outside symmetric memory"),
        (Words::put(HEAP + GLOBALS - 1, 2), &[1, 2], "outside symmetric memory"),
        (Words::put(HEAP, 3), &[1, 2], "cut short"),
        (Words::get(HEAP, usize::MAX), &[], "outside symmetric memory"),
        (Words::atomic(HEAP + 4, Atomic::wide(AtomicOp::Add, 1), false), &[], "misaligned"),
        (Words::strided(true, blocks), &[1, 2], "outside symmetric memory"),
        (Words::strided(false, Blocks { count: 1 << 20, stride: 0, ..blocks }), &[], "too long"),
        (Words::message(envelope, 0, 0), &[], "nothing here takes its kind"),
    ];
    let bad_headers = [
        (Header { pe: 1, ..header() }, "no such PE"),
        (Header { sequence: u32::MAX, ..header() }, "sequence number"),
        (Header { acknowledged: 1, ..header() }, "never sent"),
        (Header { flags: REPLIES, ..header() }, "never asked"),
    ];
    let packets =
        bad_records.map(|(words, data, fault)| (packet(header(), &[good, (words, data)]), fault));
    for (packet, fault) in packets
        .into_iter()
        .chain(bad_headers.map(|(header, fault)| (packet(header, &[good]), fault)))
    {
        let (refusal, wrote) = feed(&mut job, &packet);
        assert!(
            !wrote && refusal.as_ref().is_some_and(|refusal| refusal.contains(fault)),
            "{fault}: {refusal:?}"
        );
    }
}

#[test]
fn fuzzed_packets_stay_in_bounds_and_write_nothing_when_refused() {
    let (mut refused, mut applied) = (0, 0);
    for seed in seeds(100) {
        let (mut job, mut random) = (TestJob::new(seed, 1, Options::default()), Random(seed));
        job.nets[0].register(0, Box::new(|incoming| incoming.reply.fill(1)));
        for _ in 0..200 {
            let record = |random: &mut Random| {
                let edge = random.pick(&[0, GLOBALS - 64, HEAP, HEAP + 2000, HEAP + GLOBALS - 64]);
                let (offset, len) = (edge + 8 * random.below(8), 1 + random.below(40));
                let blocks = Blocks {
                    first: offset,
                    block: 4,
                    count: len,
                    stride: random.pick(&[-8, 0, 4, 8]),
                };
                let atomic = Atomic {
                    op: AtomicOp::CompareSwap,
                    width: Width::Four,
                    operand: 1,
                    expected: 0,
                };
                let (kind, total) =
                    (random.pick(&[0, 32, 33, 34, 36, 38]), len + random.pick(&[0, 0, 9]));
                let envelope =
                    Envelope { kind, at: 0, total, reply_len: if kind == 0 { len } else { 0 } };
                let (words, data) = random.pick(&[
                    (Words::put(offset, len), len),
                    (Words::put(offset, 300), 300),
                    (Words::get(offset, len * len), 0),
                    (Words::atomic(offset, atomic, len % 2 == 0), 0),
                    (Words::strided(true, blocks), 4 * len),
                    (Words::strided(false, blocks), 0),
                    (Words::message(envelope, 16, len), 16 + len),
                ]);
                (words, &[0xab; 300][..data])
            };
            let records: Vec<_> = (0..1 + random.below(4)).map(|_| record(&mut random)).collect();
            let mut bytes = packet(header(), &records);
            for _ in 0..random.below(3) {
                // Most changes go to the first record's words.
                let at = random
                    .pick(&[random.clone().below(bytes.len()), HEADER + random.clone().below(24)]);
                match (random.below(8), bytes.get_mut(at)) {
                    (0, _) => bytes.truncate(at.max(1)),
                    (1, Some(byte)) => *byte = 0xff,
                    (_, Some(byte)) => *byte ^= 1 << random.below(8),
                    (_, None) => bytes.push(random.word() as u8),
                }
            }
            let (refusal, wrote) = feed(&mut job, &bytes);
            // Running out of memory is no verdict on the packet.
            let refusal = refusal.filter(|refusal| !refusal.starts_with("no memory"));
            assert!(!wrote || refusal.is_none(), "{bytes:x?} wrote, and was refused: {refusal:?}");
            refused += usize::from(refusal.is_some());
            applied += usize::from(wrote);
        }
    }
    assert!(
        refused > 2 * applied / 10 && applied > 2 * refused / 10,
        "{refused} refused, {applied} applied"
    );
}
