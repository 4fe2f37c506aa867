//! Tagged messages, and those of other layers.

use super::*;
use crate::net::Incoming;
use farside_transports::strict::Random;
use std::sync::Mutex;

fn message(from: usize, number: usize) -> Vec<u8> {
    let mut random = Random((from * 1000 + number) as u64);
    let limit = random.pick(&[1, 100, 2000, 50_000]);
    (0..random.below(limit)).map(|_| random.word() as u8).collect()
}

fn receive(job: &TestJob, net: &Net, pe: usize, tag: u128) -> Vec<u8> {
    job.watch(|| {
        net.poll();
        net.try_receive(pe, tag)
    })
}

#[test]
fn a_ring_that_sends_past_the_allowance_before_it_receives_ends_in_order() {
    for seed in seeds(4) {
        let job = TestJob::new(seed, 3, Options::default());
        job.run(|me, net| {
            let (next, previous, tag) =
                ((me + 1) % 3, (me + 2) % 3, |number| u128::MAX - number as u128 % 2);
            for number in 0..16 {
                let bytes = message(me, number);
                let (front, back) = bytes.split_at(bytes.len() / 3);
                net.send(next, tag(number), &[front, &[], back]).unwrap();
            }
            for number in (1..16).step_by(2).chain((0..16).step_by(2)) {
                assert!(
                    receive(&job, net, previous, tag(number)) == message(previous, number),
                    "message {number}"
                );
            }
        });
    }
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
                net.send(1, 7, &[&[number; 1000]]).unwrap();
                sent.fetch_add(1, Ordering::Relaxed);
            } else {
                assert_eq!(receive(&job, net, 0, 7), [number; 1000]);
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
                net.send(0, 1, &[b"last"]).unwrap();
            } else {
                job.watch(|| net.has_left(1).then_some(()));
                assert_eq!(net.try_receive(1, 1).unwrap(), b"last");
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
