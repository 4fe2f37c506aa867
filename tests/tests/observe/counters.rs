//! Counters agree with traffic that is known exactly, and logs say what was chosen.

use crate::program;
use farside_tests::{Run, routes, tool};

/// The total, least, mean, most and its PE in a row of the `FARSIDE_STATS` table.
pub fn row(table: &str, name: &str) -> Vec<u64> {
    let row = table.lines().find_map(|line| line.strip_prefix(&format!("{name} ")));
    let fields = row.unwrap_or_else(|| panic!("no {name} in\n{table}")).split_whitespace();
    fields.take(5).map(|field| field.parse().unwrap_or(0)).collect()
}

#[test]
fn the_table_gives_totals_and_spread_on_every_route() {
    let traffic = program("traffic", &[]);
    let networks =
        ["ucx", "ofi"].into_iter().filter_map(|library| routes(library).first().copied());
    for route in [None].into_iter().chain(networks.map(Some)) {
        let mut job = traffic.on(3);
        let table = job
            .envs(route.into_iter().flatten())
            .env("FARSIDE_STATS", " On ")
            .run()
            .succeeds()
            .stderr;
        assert_eq!(table.matches("farside: counters of 3 PEs").count(), 1, "{table}");
        assert!(table.lines().count() < 45, "{table}");
        assert_eq!(row(&table, "puts"), [66, 12, 22, 32, 2]);
        assert_eq!(row(&table, "bytes_put"), [60_120, 10_040, 20_040, 30_040, 2]);
        assert_eq!(row(&table, "bytes_got"), [1500, 500, 500, 500, 0]);
        assert_eq!(row(&table, "atomics")[0], 24);
        assert_eq!(row(&table, "shmem_barrier_all"), [3, 1, 1, 1, 0]);
        assert_eq!([row(&table, "locks")[0], row(&table, "flushes")[0]], [3, 3]);
        assert!(
            (100_000_000..=row(&table, "call_ns")[3]).contains(&row(&table, "wait_ns")[3]),
            "{table}"
        );
        if route.is_some() {
            assert!(
                row(&table, "batches")[1] > 0 && row(&table, "batch_bytes")[0] > 60_000,
                "{table}"
            );
            let sent = row(&table, "internal_bytes_sent")[0];
            assert!(sent > 0 && sent == row(&table, "internal_bytes_received")[0], "{table}");
        } else {
            assert!(!table.contains("batch"), "{table}");
        }
    }
}

#[test]
fn a_program_counts_for_itself_without_a_setting() {
    let outcome = program("traffic", &[])
        .on(2)
        .arg("own_counters")
        .env_remove("FARSIDE_STATS")
        .run()
        .succeeds();
    assert!(outcome.stdout.contains("bytes_put 10040\n") && outcome.stderr.is_empty(), "{outcome}");
    let guide = std::fs::read_to_string(farside_tests::root().join("docs/debugging.md")).unwrap();
    for name in outcome.stdout.lines().map(|line| line.split(' ').next().unwrap()) {
        assert!(guide.contains(&format!("`{name}`")), "the guide lacks {name}");
    }
}

#[test]
fn settings_that_are_malformed_or_differ_between_pes_are_refused() {
    let traffic = program("traffic", &[]);
    traffic
        .on(2)
        .env("FARSIDE_STATS", "maybe")
        .run()
        .fails_with(&["FARSIDE_STATS=\"maybe\"", "1 or 0"]);
    let script = r#"FARSIDE_CHECK=$PMI_RANK exec "$0""#;
    let mut job = tool("oshrun");
    job.args(["-n", "2", "sh", "-c", script]).arg(traffic.path());
    job.run().fails_with(&["PE 1", "FARSIDE_CHECK must be on for all PEs or none"]);
}

#[test]
fn logs_are_filtered_by_level_and_layer_and_tagged_with_their_pe() {
    let traffic = program("traffic", &[]);
    // With native atomics, memory is registered at once.
    for route in ["ucx", "ofi"].into_iter().filter_map(|library| routes(library).get(2).copied()) {
        let log = |name, filter| {
            traffic.on(2).arg("steps").envs(route).env(name, filter).run().succeeds().stderr
        };
        let all = log("SHMEM_DEBUG", "1");
        assert!(all.lines().all(|line| line.starts_with("farside: PE ")), "{all}");
        for words in ["PE 1: ", " offers ", "the transport is", "connects to PE", "regist"] {
            assert!(all.contains(words), "no {words:?} in\n{all}");
        }
        let rounds = log("FARSIDE_LOG", "farside_collectives=TRACE");
        assert!(
            !rounds.is_empty() && rounds.lines().all(|line| line.contains("farside_collectives")),
            "{rounds}"
        );
    }
}
