//! Messages that never arrive.

use crate::build;
use farside_tests::{Run, routes};

#[test]
fn a_send_is_cancelled_until_it_is_matched() {
    crate::jobs::passes_everywhere("endings", &[]);
}

#[test]
fn late_cancels_and_freed_requests_lose_nothing() {
    let program = build("endings", &[]);
    for how in ["threads", "freed"] {
        program.on(2).arg(how).run().succeeds();
        for route in routes("ucx").into_iter().take(1) {
            program.on(2).arg(how).envs(route).run().succeeds();
        }
    }
}

#[test]
fn waiting_for_a_rank_that_has_finalized_is_an_error() {
    let program = &build("endings", &[]);
    let cases: [(&str, &[&str]); 7] = [
        ("receive", &["MPI_Recv", "rank 2 has finalized without sending", "tag 9"]),
        ("anybody", &["MPI_Wait", "every other rank has finalized"]),
        ("probe", &["MPI_Probe", "rank 2 has finalized"]),
        ("send", &["MPI_Ssend", "PE 2 has finalized without receiving", "tag 9"]),
        ("barrier", &["MPI_Barrier", "has finalized", "this collective call"]),
        ("gather", &["MPI_Gather", "PE 1 has finalized without making this collective call"]),
        ("short", &["MPI_Wait", "PE 0 sent 0 bytes where 4 were due"]),
    ];
    let network = routes("ucx").into_iter().take(1).map(Vec::from);
    for route in &[Vec::new()].into_iter().chain(network).collect::<Vec<_>>() {
        // Each job sleeps for a second.
        std::thread::scope(|scope| {
            let run = move |how| program.on(3).arg(how).envs(route.clone()).run();
            for (how, words) in cases {
                scope.spawn(move || run(how).fails_with(words));
            }
            run("slow").succeeds();
        });
    }
}
