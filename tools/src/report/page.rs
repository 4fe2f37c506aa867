//! Fills in the page. Every text from a trace goes through [`Text`], and the script gets only numbers.

use super::read::Header;
use super::summary::{Cost, Summary, Traffic};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

const ROUTINES: usize = 20;
const PAIRS: usize = 10;
const SHARES: [&str; 3] = ["computing", "working", "waiting"];

/// Text that stays text in an element or an attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

fn count(number: u128) -> String {
    let digits = number.to_string().into_bytes();
    let groups: Vec<_> = digits.rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Three digits and the largest unit that fits, each `step` times the one before.
fn scaled(number: u128, step: u128, units: &[&str]) -> String {
    let power = (number.checked_ilog(step).unwrap_or(0) as usize).min(units.len() - 1);
    let value = number as f64 / step.pow(power as u32) as f64;
    let decimals = if value.fract() == 0.0 {
        0
    } else {
        usize::from(value < 100.0) + usize::from(value < 10.0)
    };
    format!("{value:.decimals$} {}", units[power])
}

fn bytes(number: u128) -> String {
    scaled(number, 1024, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

fn time(nanoseconds: u128) -> String {
    scaled(nanoseconds, 1000, &["ns", "µs", "ms", "s"])
}

fn percent(part: u128, whole: u128) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// A table whose first column names the rows. The cells are HTML.
fn table(id: &str, heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let cells = |row: Vec<String>| format!("<tr><td>{}</td></tr>\n", row.join("</td><td>"));
    let rows: String = rows.map(cells).collect();
    if rows.is_empty() {
        return format!("<p id=\"{id}\" class=\"hint\">None were recorded.</p>");
    }
    format!("<table id=\"{id}\"><tr><th>{}</th></tr>\n{rows}</table>", heads.join("</th><th>"))
}

/// A bar of coloured `parts`, on a scale that ends at `whole`.
fn bar(parts: &[(&str, u128)], whole: u128) -> String {
    let part = |&(class, part): &(&str, u128)| {
        format!("<i class=\"{class}\" style=\"width:{:.2}%\"></i>", percent(part, whole))
    };
    format!("<div class=\"bar\">{}</div>", parts.iter().map(part).collect::<String>())
}

fn tiles(header: &Header, summary: &Summary) -> String {
    let pes = || summary.pes.values();
    let waited = pes().map(|pe| pe.shares()[2]).sum();
    let tiles = [
        ("PEs", count(header.pes as u128)),
        ("run time", time(pes().map(|pe| pe.span).max().unwrap_or(0))),
        ("calls", count(pes().map(|pe| pe.cost.calls).sum())),
        ("moved point to point", bytes(summary.sizes.values().map(|class| class.bytes).sum())),
        (
            "of all time waiting",
            format!("{:.0}%", percent(waited, pes().flat_map(|pe| pe.shares()).sum())),
        ),
    ];
    tiles.map(|(name, value)| format!("<div><b>{value}</b> {name}</div>")).concat()
}

fn pairs(summary: &Summary, pes: usize) -> String {
    let mut pairs: Vec<_> = summary.pairs.iter().collect();
    pairs.sort_by_key(|(_, traffic)| Reverse(traffic.bytes));
    let name = |row: usize| match summary.group {
        1 => row.to_string(),
        group => format!("{}–{}", row * group, pes.min((row + 1) * group) - 1),
    };
    let rows = pairs.into_iter().take(PAIRS).map(|(&(from, to), traffic)| {
        vec![
            format!("{} → {}", name(from), name(to)),
            count(traffic.transfers),
            count(traffic.bytes),
        ]
    });
    table("pairs", &["PEs", "Transfers", "Bytes"], rows)
}

/// The heat map's data, as an object of the page's script.
fn traffic(summary: &Summary, pes: usize) -> String {
    let places: BTreeSet<_> = summary.pairs.keys().chain(summary.collectives.keys()).collect();
    let cells = places.into_iter().map(|place @ (from, to)| {
        let Traffic { bytes, transfers } = summary.pairs.get(place).copied().unwrap_or_default();
        let collective = summary.collectives.get(place).unwrap_or(&0);
        format!("[{from},{to},{bytes},{transfers},{collective}]")
    });
    let cells = cells.collect::<Vec<_>>().join(",");
    format!("{{ pes: {pes}, group: {}, cells: [{cells}] }}", summary.group)
}

fn sizes(summary: &Summary) -> String {
    let most = |of: fn(&Traffic) -> u128| summary.sizes.values().map(of).max().unwrap_or(0);
    let rows = summary.sizes.iter().map(|(power, class)| {
        vec![
            power.map_or("empty".to_owned(), |power| {
                format!("{} to &lt; {}", bytes(1 << power), bytes(2 << power))
            }),
            count(class.transfers),
            bar(&[("working", class.transfers)], most(|class| class.transfers)),
            bytes(class.bytes),
            bar(&[("working", class.bytes)], most(|class| class.bytes)),
        ]
    });
    table("sizes", &["Size", "Transfers", "", "Bytes", ""], rows)
}

/// A column for each PE, and the same as a table.
fn times(summary: &Summary) -> String {
    let longest = summary.pes.values().map(|pe| pe.shares().iter().sum()).max().unwrap_or(0);
    let step = summary.pes.len().div_ceil(16).next_power_of_two();
    let columns = summary.pes.iter().enumerate().map(|(index, (number, pe))| {
        let shares = || SHARES.into_iter().zip(pe.shares());
        let title: String =
            shares().map(|(name, part)| format!("&#10;{name} {}", time(part))).collect();
        let part = |(name, part)| {
            format!("<i class=\"{name}\" style=\"height:{:.2}%\"></i>", percent(part, longest))
        };
        let label = if index % step == 0 { format!("<u>{number}</u>") } else { String::new() };
        format!(
            "<div title=\"PE {number}{title}\">{}{label}</div>",
            shares().map(part).collect::<String>()
        )
    });
    let rows = summary.pes.iter().map(|(number, pe)| {
        [number.to_string(), count(pe.cost.calls)]
            .into_iter()
            .chain(pe.shares().map(time))
            .collect()
    });
    format!(
        "<div class=\"scale\">{}</div><div id=\"times\" class=\"{}\">{}</div>\n\
         <details><summary>As a table</summary>{}</details>",
        time(longest),
        if summary.pes.len() <= 64 { "few" } else { "many" },
        columns.collect::<String>(),
        table("pes", &["PE", "Calls", "Computing", "Working", "Waiting"], rows),
    )
}

fn routines(summary: &Summary) -> String {
    let mut routines: Vec<_> = summary.routines.iter().collect();
    routines.sort_by_key(|(_, cost)| Reverse(cost.time));
    let longest = routines.first().map_or(0, |(_, cost)| cost.time);
    let rows = routines.into_iter().take(ROUTINES).map(|(name, cost)| {
        let &Cost { calls, time: spent, waited, bytes: moved } = cost;
        vec![
            format!("<code>{}</code>", Text(name)),
            count(calls),
            if moved == 0 { String::new() } else { bytes(moved) },
            time(spent / calls.max(1)),
            time(spent),
            bar(
                &[("working", spent.saturating_sub(waited)), ("waiting", waited.min(spent))],
                longest,
            ),
        ]
    });
    table("routines", &["Routine", "Calls", "Bytes", "Per call", "Time", ""], rows)
}

pub(super) fn render(header: &Header, summary: &Summary) -> String {
    let value = |name: &str| match name {
        "PROGRAM" => {
            let program = header.command.first().and_then(|path| path.rsplit('/').next());
            Text(program.unwrap_or("job")).to_string()
        }
        "COMMAND" => Text(&header.command.join(" ")).to_string(),
        "JOB" => format!("Job {} on {}", Text(&header.job), Text(&header.host)),
        "NOTES" => summary.notes.iter().map(|note| format!("<li>{}.</li>", Text(note))).collect(),
        "TILES" => tiles(header, summary),
        "PAIRS" => pairs(summary, header.pes),
        "SIZES" => sizes(summary),
        "TIMES" => times(summary),
        "ROUTINES" => routines(summary),
        "TRAFFIC" => traffic(summary, header.pes),
        _ => unreachable!("the template has no {name}"),
    };
    // One pass, so that no text from the trace is taken for a name to fill in.
    let pieces = include_str!("page.html").split("@@").enumerate();
    pieces
        .map(|(index, piece)| if index % 2 == 0 { piece.to_owned() } else { value(piece) })
        .collect()
}
