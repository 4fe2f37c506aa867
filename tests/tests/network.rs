//! Jobs that span nodes: progress, bounded memory, lost peers, and choosing a transport.

use farside_tests::{
    Program, Route, Run, after, have, have_root, prefix, root, routes, transports,
};
use std::process::Command;

fn program() -> Program {
    Program::build("tests/programs/network.c")
}

#[test]
fn operations_complete_unattended_and_an_idle_job_uses_no_cpu() {
    let program = program();
    for route in routes("ucx").into_iter().chain(routes("ofi")) {
        program.on(3).arg("progress").envs(route).run().succeeds();
    }
}

#[test]
fn a_flood_at_a_stopped_target_takes_little_memory() {
    let program = program();
    for route in transports() {
        program.on(4).arg("flood").envs(route).run().succeeds();
    }
}

#[test]
fn a_low_soft_limit_on_descriptors_does_not_bound_the_peers() {
    let program = program();
    for route in [None].into_iter().chain(transports().into_iter().map(Some)) {
        let mut job = program.on(if route.is_some() { 16 } else { 40 });
        after("ulimit -Sn 24", job.envs(route.into_iter().flatten()).arg("all-to-all"))
            .run()
            .succeeds();
    }
}

#[test]
fn a_job_on_one_node_has_no_progress_thread() {
    program().on(2).arg("one-thread").env_remove("FARSIDE_PES_PER_NODE").run().succeeds();
}

#[test]
fn a_peer_that_stops_answering_or_finalizes_early_is_named() {
    let program = program();
    for route in transports() {
        let outcome = program.on(2).arg("stopped").envs(route).env("FARSIDE_TIMEOUT", "2").run();
        outcome.fails_with(&["PE 0: ", "lost contact with PE 1 on ", "for 2 s", "FARSIDE_TIMEOUT"]);
        program
            .on(2)
            .arg("early-finalize")
            .envs(route)
            .run()
            .fails_with(&["PE 0: ", "PE 1 has finalized"]);
    }
}

#[test]
fn an_unusable_library_is_passed_over_or_explained() {
    let (program, both) = (program(), transports().len() == 2);
    let broken = tempfile::tempdir().unwrap();
    let run = |settings: &[(&str, &str)]| {
        let mut command = program.on(2);
        command.arg("start").env("FARSIDE_PES_PER_NODE", "1").env("FARSIDE_TRANSPORT", "auto");
        command.env("LD_LIBRARY_PATH", broken.path()).envs(settings.iter().copied()).run()
    };
    let log = ("FARSIDE_LOG", "debug");
    if both {
        assert!(
            run(&[log, ("FI_PROVIDER", "none")]).succeeds().stderr.contains("the transport is ucx")
        );
        run(&[("UCX_TLS", "self"), ("FI_PROVIDER", "none")]).fails_with(&[
            "Tried ucx: on PE 0, UCX has no transport between nodes",
            "Tried ofi: on PE 0",
        ]);
    }
    if both {
        let outcome = run(&[("UCX_TLS", "tcp,self,unheard-of")]).succeeds();
        assert!(
            outcome.stdout.is_empty() && outcome.stderr.contains("UCX warns: transport"),
            "{outcome}"
        );
    }
    std::fs::write(broken.path().join("libucp.so.0"), "").unwrap();
    run(&[("FARSIDE_TRANSPORT", "ucx")]).fails_with(&["Tried ucx", "cannot load", "libucp.so.0"]);
    if both {
        assert!(run(&[log]).succeeds().stderr.contains("the transport is ofi"));
    }
    std::fs::write(broken.path().join("libfabric.so.1"), "").unwrap();
    run(&[]).fails_with(&["no transport between nodes is usable", "libucp.so.0", "libfabric.so.1"]);
}

/// Runs a shell script on the first of two hosts, in which `run` is `oshrun` across both.
fn on_two_hosts(program: &Program, route: Route, script: &str) -> Command {
    let mut command = Command::new(root().join("tests/two-hosts"));
    let script = format!(
        "export HYDRA_LAUNCHER_EXEC=$RSH; run() {{ \"$OSHRUN\" --hosts $HOSTS \"$@\"; }}; {script}"
    );
    command
        .args(["sh", "-c", &script])
        .env("OSHRUN", prefix().join("bin/oshrun"))
        .env("PROGRAM", program.path());
    command.envs(route).env_remove("FARSIDE_PES_PER_NODE").env("UCX_TLS", "tcp,self");
    command
}

#[test]
fn a_job_runs_on_two_hosts_and_a_cut_link_ends_it() {
    if !(have_root() && have("mpiexec.hydra") && have("ip")) {
        return;
    }
    let program = program();
    for route in transports() {
        on_two_hosts(&program, route, r#"run -n 4 "$PROGRAM" progress"#).run().succeeds();
        // The launcher needs the link back to end PE 1.
        let cut = r#"{ run -n 2 "$PROGRAM" cut; echo "status $?" >&2; } | { read connected; ip link set net0 down; sleep 4; ip link set net0 up; cat; }"#;
        let outcome = on_two_hosts(&program, route, cut).env("FARSIDE_TIMEOUT", "2").run();
        let named = outcome.stderr.contains("lost contact with PE 1 on host2");
        assert!(named && !outcome.stderr.contains("status 0"), "{outcome}");
    }
}

#[test]
fn a_random_program_survives_the_loss_of_one_packet_in_twenty() {
    if !(have_root() && have("mpiexec.hydra") && have("ip") && have("nft")) {
        return;
    }
    let random = Program::build("tests/programs/abuse/random.c");
    let rules = "add table ip loss; add chain ip loss in { type filter hook input priority 0; }; \
        add rule ip loss in iifname net0 numgen random mod 20 0 drop";
    let script = format!(r#"nft '{rules}' && run -n 2 "$PROGRAM" 1 1"#);
    for route in transports() {
        assert!(on_two_hosts(&random, route, &script).run().succeeds().stdout.contains("rounds"));
    }
}
