//! The client against the server, and each against nonsense.

use super::*;
use crate::environment::PmiContact;
use crate::launcher::Protocol;
use proptest::prelude::*;
use rustix::fd::{AsRawFd, BorrowedFd};
use std::io::Write;
use std::os::unix::net::UnixStream;

/// Runs `body` on a connection whose requests `answer` serves, until it returns `None`.
fn connected<T>(
    ours: bool,
    mut answer: impl FnMut(&str) -> Option<String> + Send,
    body: impl FnOnce(PmiContact) -> T,
) -> T {
    let (near, mut far) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut lines = Lines::default();
            while lines.fill(&far).is_ok_and(|count| count > 0) {
                while let Some(line) = lines.take() {
                    let Some(reply) = answer(&line) else { return };
                    far.write_all(reply.as_bytes()).unwrap();
                }
            }
        });
        let near = near;
        // SAFETY: no test keeps the contact beyond `body`.
        let socket = unsafe { BorrowedFd::borrow_raw(near.as_raw_fd()) };
        body(PmiContact { socket, rank: 0, size: 1, ours })
    })
}

fn served(server: &mut Server, line: &str) -> String {
    match server.handle(0, line) {
        Event::Reply(reply) => reply + "\n",
        Event::Broadcast(reply) => format!("{reply}\n"),
        other => panic!("{line}: {other:?}"),
    }
}

#[test]
fn a_get_is_answered_while_another_thread_is_in_the_barrier() {
    let mut server = Server::new(1);
    let (entered, in_barrier) = std::sync::mpsc::channel();
    let answer = move |line: &str| match field(line, "cmd")? {
        "barrier_in" => entered.send(()).ok().map(|()| String::new()),
        "finalize" => Some("cmd=barrier_out\ncmd=finalize_ack\n".into()),
        _ => Some(served(&mut server, line)),
    };
    connected(false, answer, |contact| {
        let client = Client::connect(contact).unwrap();
        client.put("key", b"value").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| client.barrier().unwrap());
            in_barrier.recv().unwrap();
            assert_eq!(client.get(0, "key").unwrap(), b"value");
            assert!(client.get(0, "other").unwrap_err().to_string().contains("key_not_found"));
            client.finalize();
        });
    });
}

#[test]
fn a_barrier_needs_every_pe_once() {
    let mut server = Server::new(2);
    for _ in 0..2 {
        assert!(!server.awaits(0));
        assert_eq!(server.handle(1, "cmd=barrier_in"), Event::Nothing);
        assert_eq!(server.handle(1, "cmd=barrier_in"), Event::Malformed);
        assert!(server.awaits(0) && !server.awaits(1));
        assert_eq!(server.handle(0, "cmd=barrier_in"), Event::Broadcast("cmd=barrier_out"));
    }
}

/// Protocol words and junk in any order.
const NONSENSE: &str = "(cmd=(init|put|get|abort|active|barrier_in|exec_failed|get_result|maxes) ?)?\
    ((key|value|rc|exitcode|text|errno|pmi_version|vallen_max)=(0|1|-1|\\.|\\PC{0,3}) |[ =]|\\PC){0,6}";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_comes_back(
        ours: bool,
        value in prop_oneof![0..8usize, 570..580usize, 0..40_000usize]
            .prop_map(|length| (0..length).map(|at| (at * length + at / 7) as u8).collect::<Vec<_>>()),
    ) {
        let mut server = Server::new(1);
        let answer = |line: &str| {
            assert!(ours || line.len() < 1024, "too long for Slurm");
            Some(served(&mut server, line))
        };
        let read = connected(ours, answer, |contact| {
            let client = Client::connect(contact)?;
            client.put("key", &value)?;
            client.barrier()?;
            client.get(0, "key")
        });
        prop_assert_eq!(read.unwrap(), value);
    }

    #[test]
    fn any_abort_message_arrives(status: i32, text in "(?s).{0,40}") {
        let mut event = None;
        let answer = |line: &str| {
            event = Some(Server::new(1).handle(0, line));
            None
        };
        prop_assert!(connected(true, answer, |contact| abort(contact, status, Some(&text))));
        prop_assert_eq!(event, Some(Event::Abort { status, message: Some(text) }));
    }

    #[test]
    fn the_server_answers_nonsense_with_one_line_or_none(
        requests in prop::collection::vec((0..3usize, NONSENSE), 0..20),
    ) {
        let mut server = Server::new(3);
        for (rank, line) in requests {
            if let Event::Reply(reply) = server.handle(rank, &line) {
                prop_assert!(reply.starts_with("cmd=") && !reply.contains('\n'));
            }
        }
    }

    #[test]
    fn the_client_takes_no_value_from_nonsense(replies in prop::collection::vec(NONSENSE, 0..4)) {
        let ends_a_value = |reply: &String| field(reply, "value").is_some_and(|value| value.ends_with('.'));
        let plausible = replies.iter().any(ends_a_value);
        let mut replies = ["cmd=response_to_init".into()].into_iter().chain(replies);
        let answer = |_: &str| Some(replies.next()? + "\n");
        let read = connected(true, answer, |contact| Client::connect(contact)?.get(0, "key"));
        prop_assert!(plausible || read.is_err());
    }
}
