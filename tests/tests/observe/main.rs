//! Counters, logs, traces, reports, `farside ps` and checks.

mod checks;
mod counters;
mod mpi;
mod ps;
mod report;
mod rust;
mod trace;

use farside_tests::{Outcome, Program, Run, root, tool};
use std::path::Path;

/// Builds one of `tests/programs/observe`.
fn program(name: &str, flags: &[&str]) -> Program {
    let compiler = if name.starts_with("mpi") { "mpicc" } else { "oshcc" };
    Program::build_with(&mut tool(compiler), &source(name), flags)
}

fn source(name: &str) -> String {
    format!("tests/programs/observe/{name}.c")
}

/// The file and the last line of a program that has `label` in quotes.
fn place(name: &str, label: &str) -> String {
    let text = std::fs::read_to_string(root().join(source(name))).unwrap();
    let lines = text.lines().zip(1..).filter(|(line, _)| line.contains(&format!("\"{label}\"")));
    format!("{name}.c:{}", lines.last().expect(label).1)
}

/// Runs `farside report` on `folder`.
fn report(folder: &Path, arguments: &[&str]) -> Outcome {
    tool("farside").arg("report").arg(folder).args(arguments).run()
}

/// The cells of the table with `id` in a page, without their markup.
fn table(page: &str, id: &str) -> Vec<Vec<String>> {
    let table = page.split_once(&format!("<table id=\"{id}\">")).expect(id).1;
    let text = |cell: &str| cell.split('<').map(|part| part.rsplit('>').next().unwrap()).collect();
    let rows = table.split_once("</table>").unwrap().0.split("<tr>").skip(2);
    rows.map(|row| row.trim().split("<td>").skip(1).map(text).collect()).collect()
}

fn page(folder: &Path) -> String {
    std::fs::read_to_string(folder.join("report.html")).unwrap()
}
