use crate::build;
use farside_tests::{Run, routes};

/// Runs on shared memory at several sizes, and then on each transport.
pub fn passes_everywhere(name: &str, arguments: &[&str]) {
    let program = build(name, &["-pthread"]);
    for ranks in [1, 2, 3, 7] {
        program.on(ranks).args(arguments).run().succeeds();
    }
    for transport in ["ucx", "ofi"] {
        // One rank to a node, and then two.
        for (route, ranks) in routes(transport).into_iter().zip([&[2, 3][..], &[7]]) {
            for &ranks in ranks {
                program.on(ranks).args(arguments).envs(route).run().succeeds();
            }
        }
    }
}

#[test]
fn messages_arrive_whole_and_in_order() {
    passes_everywhere("messages", &[]);
}

#[test]
fn random_traffic_arrives_whole_in_bounded_memory() {
    passes_everywhere("traffic", &[]);
}

#[test]
fn threads_communicate_at_once() {
    passes_everywhere("messages", &["threads"]);
}

#[test]
fn collectives_agree_in_all_forms() {
    passes_everywhere("collectives", &[]);
}

#[test]
fn collectives_agree_on_data_of_several_segments() {
    let program = build("collectives", &["-O2"]);
    program.on(3).arg("530001").run().succeeds();
    for route in ["ucx", "ofi"].into_iter().filter_map(|name| routes(name).into_iter().next()) {
        program.on(3).arg("530001").envs(route).run().succeeds();
    }
}

#[test]
fn objects_are_made_and_queried() {
    passes_everywhere("objects", &[]);
}

#[test]
fn mpi_and_openshmem_start_and_end_in_any_order() {
    let program = build("with_shmem", &["-lshmem"]);
    for order in [["mpi", "mpi"], ["mpi", "shmem"], ["shmem", "mpi"], ["shmem", "shmem"]] {
        program.on(3).args(order).run().succeeds();
        if let Some(route) = routes("ucx").first() {
            program.on(2).args(order).envs(*route).run().succeeds();
        }
    }
}

#[test]
fn mistakes_raise_their_class_or_end_the_job_with_their_cause() {
    let program = build("mistakes", &[]);
    program.on(2).run().succeeds();
    let cases: [(usize, &str, &[&str]); 5] = [
        (1, "early", &["MPI_Barrier", "before MPI_Init"]),
        (1, "late", &["MPI_Barrier", "after MPI_Finalize"]),
        (2, "rank", &["PE 1", "MPI_Send", "rank 42", "MPI_ERR_RANK"]),
        (2, "truncate", &["PE 1", "MPI_Recv", "tag 9", "8 bytes", "MPI_ERR_TRUNCATE"]),
        (2, "spawn", &["PE 1", "MPI_Comm_spawn", "MPI_ERR_UNSUPPORTED_OPERATION"]),
    ];
    for (ranks, mistake, words) in cases {
        program.on(ranks).arg(mistake).run().fails_with(words);
    }
    program.on(2).arg("abort").run().exits(17).fails_with(&["PE 1", "MPI_Abort", "17"]);
}
