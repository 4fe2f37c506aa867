//! The table that `FARSIDE_STATS=1` prints.

use super::calls::Tally;
use super::{Counter, Unit};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

/// How many routines the table lists.
const ROUTINES: usize = 12;

/// This PE's figures: a line of counters, and one for each routine, whose name may have spaces.
pub(super) fn own() -> String {
    let counters = Counter::ALL.iter().map(|counter| format!("{} ", counter.read()));
    let routines = Tally::all().into_iter().map(|Tally { name, calls, nanoseconds }| {
        format!("\n{} {} {name}", calls.load(Relaxed), nanoseconds.load(Relaxed))
    });
    counters.chain(routines).collect()
}

/// The table for the figures of all PEs. It leaves out what is 0 everywhere.
pub(super) fn table(all: &[String]) -> String {
    let mut counters = vec![vec![0; all.len()]; Counter::ALL.len()];
    let mut routines = BTreeMap::<&str, (u64, Vec<u64>)>::new();
    for (pe, figures) in all.iter().enumerate() {
        let mut lines = figures.lines();
        let number = |word: &str| word.parse().unwrap_or(0);
        for (values, word) in counters.iter_mut().zip(lines.next().unwrap_or_default().split(' ')) {
            values[pe] = number(word);
        }
        for line in lines {
            let [count, spent, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let (time, calls) = routines.entry(name).or_insert_with(|| (0, vec![0; all.len()]));
            calls[pe] = number(count);
            *time += number(spent);
        }
    }
    let mut routines: Vec<_> = routines.into_iter().collect();
    routines.sort_by_key(|&(_, (time, _))| std::cmp::Reverse(time));
    let rest = routines.split_off(routines.len().min(ROUTINES));

    let mut text = format!("farside: counters of {} PEs\n", all.len());
    let mut row = |name: &str, [total, least, mean, most, pe]: [String; 5], last: &str| {
        let line =
            format!("{name:<32} {total:>14} {least:>12} {mean:>12} {most:>12} {pe:>6} {last:>10}");
        let _ = writeln!(text, "{}", line.trim_end());
    };
    let heads = || ["total", "least", "mean", "most", "on PE"].map(str::to_owned);
    row("counter", heads(), "");
    for (counter, values) in Counter::ALL.iter().zip(&counters) {
        if values.iter().any(|&value| value > 0) {
            row(counter.name(), spread(values, counter.unit()), "");
        }
    }
    row("calls, costliest first", heads(), "seconds");
    for (name, (time, calls)) in &routines {
        row(name, spread(calls, Unit::Events), &format!("{:.6}", *time as f64 / 1e9));
    }
    if !rest.is_empty() {
        let _ = writeln!(text, "and {} more routines", rest.len());
    }
    text
}

fn spread(values: &[u64], unit: Unit) -> [String; 5] {
    let total: u128 = values.iter().copied().map(u128::from).sum();
    let (pe, most) =
        values.iter().enumerate().rev().max_by_key(|&(_, value)| value).unwrap_or((0, &0));
    let pes = values.len() as u128;
    [
        if unit == Unit::Peak { "-".to_owned() } else { total.to_string() },
        values.iter().min().unwrap_or(&0).to_string(),
        ((total + pes / 2) / pes).to_string(),
        most.to_string(),
        pe.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_routine_keeps_its_whole_name() {
        let _counting = crate::observe::Counting::start();
        drop(crate::observed_call!("the end of a test"));
        let table = super::table(&[super::own(), super::own()]);
        let row = table.lines().find_map(|line| line.strip_prefix("the end of a test "));
        let calls = row.map(|row| row.split_whitespace().take(4).collect());
        assert_eq!(calls, Some(vec!["2", "1", "1", "1"]), "{table}");
    }
}
