//! Tagged messages, and those of other layers.

use super::*;
use crate::net::{Incoming, Label, Wanted};
use farside_transports::strict::Random;
use std::sync::Mutex;

fn message(from: usize, number: usize) -> Vec<u8> {
    let mut random = Random((from * 1000 + number) as u64);
    let limit = random.pick(&[1, 100, 2000, 50_000]);
    (0..random.below(limit)).map(|_| random.word() as u8).collect()
}

const LABEL: Label = [3, usize::MAX];

fn wanted(pe: usize, tag: u64, buffer: &mut [u8]) -> Wanted {
    Wanted { pe, tag, label: LABEL, buffer }
}

fn await_message(job: &TestJob, net: &Net, wanted: &Wanted) -> (Label, usize) {
    job.watch(|| {
        net.poll();
        // SAFETY: each test leaves the buffer alone until this returns.
        unsafe { net.try_receive(wanted) }
    })
}

fn receive(job: &TestJob, net: &Net, (pe, tag): (usize, u64), len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    assert_eq!(await_message(job, net, &wanted(pe, tag, &mut buffer)), (LABEL, len));
    buffer
}

#[test]
fn a_ring_that_sends_past_the_allowance_before_it_receives_ends_in_order() {
    for seed in seeds(4) {
        let job = TestJob::new(seed, 3, Options::default());
        job.run(|me, net| {
            let (next, previous, tag) =
                ((me + 1) % 3, (me + 2) % 3, |number| u64::MAX - number as u64 % 2);
            for number in 0..16 {
                net.send(next, tag(number), LABEL, &message(me, number)).unwrap();
            }
            for number in (1..16).step_by(2).chain((0..16).step_by(2)) {
                let due = message(previous, number);
                let came = receive(&job, net, (previous, tag(number)), due.len());
                assert!(came == due, "message {number}");
            }
        });
    }
}

#[test]
fn expected_messages_of_one_length_each_reach_their_own_buffer() {
    let body = |pe: usize, number: usize| -> Vec<u8> {
        let len = if number % 7 == 3 { 5 } else { 20_001 };
        (0..len).map(|at| (at % 251 + number + 100 * pe) as u8).collect()
    };
    for seed in seeds(4) {
        let job = TestJob::new(seed, 2, Options::default());
        job.run(|me, net| {
            for numbers in (0..8).map(|round| 3 * round..3 * round + 3) {
                let mut buffers: Vec<_> = numbers.clone().map(|number| body(me, number)).collect();
                let all: Vec<_> = buffers.iter_mut().map(|to| wanted(1 - me, 9, to)).collect();
                // SAFETY: the buffers are left alone until their messages are taken.
                all.iter().for_each(|wanted| unsafe { net.expect(wanted) });
                numbers.clone().for_each(|at| net.send(1 - me, 9, LABEL, &body(me, at)).unwrap());
                all.iter().for_each(|wanted| _ = await_message(&job, net, wanted));
                assert!(buffers.into_iter().eq(numbers.map(|number| body(1 - me, number))));
            }
        });
    }
}

#[test]
fn a_buffer_that_is_withdrawn_or_does_not_suit_is_left_alone() {
    const LEN: usize = 20_000;
    let (job, ready) = (TestJob::new(1, 2, Options::default()), std::sync::Barrier::new(2));
    job.run(|me, net| {
        let mut buffers = [[0; LEN]; 2];
        let [withdrawn, unsuited] = buffers.each_mut().map(|buffer| wanted(0, 1, buffer));
        let unsuited = Wanted { tag: 2, ..unsuited };
        // SAFETY: the buffers are left alone until they are withdrawn or answered.
        [withdrawn, unsuited].iter().for_each(|wanted| unsafe { net.expect(wanted) });
        net.withdraw(1);
        ready.wait();
        let others = [(LABEL, LEN + 1), ([0; 2], LEN)];
        if me == 0 {
            net.withdraw(2);
            net.send(1, 1, LABEL, &[7; LEN]).unwrap();
            return others.iter().for_each(|&(label, len)| {
                net.send(1, 2, label, &vec![7; len]).unwrap();
            });
        }
        others.iter().for_each(|&other| assert_eq!(await_message(&job, net, &unsuited), other));
        assert_eq!(receive(&job, net, (0, 1), LEN), [7; LEN]);
        assert!(buffers == [[0; LEN]; 2]);
    });
}

#[test]
fn a_sender_stops_while_its_messages_are_not_taken() {
    let (job, sent) = (TestJob::new(1, 2, Options::default()), AtomicUsize::new(0));
    job.run(|me, net| {
        if me == 1 {
            job.watch(|| (!job.nets[0].has_room(1)).then_some(()));
            std::thread::sleep(Duration::from_millis(150));
            assert!(sent.load(Ordering::Relaxed) * 1000 <= 2 * WINDOW);
        }
        for number in 0..200 {
            if me == 0 {
                net.send(1, 7, LABEL, &[number; 1000]).unwrap();
                sent.fetch_add(1, Ordering::Relaxed);
            } else {
                assert_eq!(receive(&job, net, (0, 7), 1000), [number; 1000]);
            }
        }
    });
}

#[test]
fn a_pe_that_finalizes_is_seen_to_have_left_after_its_last_message() {
    for seed in seeds(4) {
        let job = TestJob::new(seed, 2, Options::default());
        assert!(seed % 2 == 0 || !job.nets[0].has_left(1));
        job.together(2, |me| {
            let net = &job.nets[me];
            if me == 1 {
                net.send(0, 1, LABEL, b"last").unwrap();
            } else {
                job.watch(|| net.has_left(1).then_some(()));
                let mut last = [0; 4];
                // SAFETY: a short receive does not keep its buffer.
                unsafe { net.try_receive(&wanted(1, 1, &mut last)) }.unwrap();
                assert_eq!(&last, b"last");
            }
            job.finalize(me);
        });
    }
}

#[test]
fn handlers_get_pieces_in_order_and_can_reply_and_post() {
    const GATHER: u8 = 3;
    const ECHO: u8 = 31;
    for seed in seeds(6) {
        let job = TestJob::new(seed, 2, Options::default());
        let (gathered, echoes) =
            (Arc::new(Mutex::new(Vec::<Vec<u8>>::new())), Arc::new(Mutex::new(Vec::new())));
        let (bodies, heads, piece) = (gathered.clone(), echoes.clone(), job.nets[0].piece());
        let gather = move |Incoming { pe, head, body, at, total, reply, mut outbox }: Incoming| {
            let mut bodies = bodies.lock().unwrap();
            bodies.extend((at == 0).then(Vec::new));
            let whole = bodies.last_mut().unwrap();
            assert!(pe == 0 && at == whole.len() && body.len() == piece.min(total - at));
            whole.extend(body);
            reply.fill(head[0]);
            if whole.len() == total {
                outbox.post(pe, ECHO, &[], head);
            }
        };
        job.nets[1].register(GATHER, Box::new(gather));
        job.nets[0].register(ECHO, Box::new(move |echo| heads.lock().unwrap().push(echo.body[0])));
        job.run(|me, net| {
            if me == 1 {
                return;
            }
            let own = (seed % 2 == 0).then(|| net.channel());
            let channel = own.as_ref().unwrap_or(net.default_channel());
            let mut replies: Vec<_> =
                (0..30).map(|number| vec![0xff; [0, 1, piece][number % 3]]).collect();
            for (number, reply) in replies.iter_mut().enumerate() {
                let (head, body) = ([number as u8; crate::net::MAX_HEAD], message(0, number));
                match reply.len() {
                    0 => channel.post(1, GATHER, &head, &body),
                    // SAFETY: the replies outlive the mark.
                    _ => unsafe { channel.request(1, GATHER, &head, &body, &raw mut reply[..]) },
                }
                .unwrap();
            }
            let mark = channel.mark(1).unwrap();
            job.watch(|| channel.reached(mark).then_some(()));
            assert!(
                replies
                    .iter()
                    .zip(0..)
                    .all(|(reply, number)| reply.iter().all(|&byte| byte == number))
            );
            assert!(
                *gathered.lock().unwrap()
                    == (0..30).map(|number| message(0, number)).collect::<Vec<_>>()
            );
            job.watch(|| (*echoes.lock().unwrap() == (0..30).collect::<Vec<_>>()).then_some(()));
        });
    }
}
