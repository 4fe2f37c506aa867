//! Reads the MPI tables. `tables/mpi.txt` describes their form.

use crate::signature::{Parameter, Signature, declare};
use std::collections::HashMap;

const TABLES: &[&str] = &[
    include_str!("../../tables/mpi.txt"),
    include_str!("../../tables/mpi-windows.txt"),
    include_str!("../../tables/mpi-tools.txt"),
    include_str!("../../tables/mpi-unsupported.txt"),
];

/// How Rust sees a parameter.
pub(super) struct Argument {
    pub(super) name: String,
    pub(super) rust_type: String,
    /// What the expression sees in its place.
    pub(super) converted: Option<String>,
    /// Finds the object whose handler gets the routine's errors.
    pub(super) culprit: Option<String>,
    pub(super) is_result: bool,
}

/// The Rust side of a routine.
pub(super) struct Body {
    pub(super) arguments: Vec<Argument>,
    /// The Rust type that it returns in place of an error code.
    pub(super) returns: Option<String>,
    pub(super) expression: String,
    pub(super) wide: bool,
}

impl Body {
    /// Joins what `text` gives for each argument.
    pub(super) fn each(&self, text: impl Fn(&Argument) -> Option<String>) -> String {
        self.arguments.iter().filter_map(text).collect()
    }
}

/// One routine.
pub(super) struct Routine {
    /// Its name, with `MPI_`.
    pub(super) name: String,
    /// Its C signature.
    pub(super) signature: Signature,
    pub(super) heading: Option<String>,
    /// `None` if it is not supported.
    pub(super) body: Option<Body>,
}

#[derive(Default)]
struct Reader {
    kinds: HashMap<String, Vec<String>>,
    names: HashMap<String, String>,
    /// The members of each family, as lines of the table.
    families: HashMap<String, Vec<String>>,
    heading: Option<String>,
    routines: Vec<Routine>,
}

/// A line's names, parameters, what follows them, and expression.
fn split(line: &str) -> [&str; 4] {
    let parts = line.split_once(" = ").and_then(|(front, expression)| {
        let (names, rest) = front.split_once('(')?;
        let (parameters, after) = rest.split_once(')')?;
        Some([names, parameters, after.trim(), expression])
    });
    parts.unwrap_or_else(|| panic!("cannot read the line {line:?}"))
}

impl Reader {
    fn line(&mut self, line: &str) {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (name, value) = rest.split_once(": ").unwrap_or_default();
        match word {
            "" | "#" => {}
            "##" => self.heading = Some(rest.into()),
            "kind" => {
                drop(self.kinds.insert(name.into(), value.split(": ").map(Into::into).collect()))
            }
            "names" => self.names.extend(value.split(' ').map(|each| (each.into(), name.into()))),
            "family" => self.families.entry(name.into()).or_default().push(value.into()),
            _ if line.ends_with(");") && !line.contains(" = ") => self.unsupported(line),
            _ => self.supported(split(line)),
        }
    }

    fn unsupported(&mut self, line: &str) {
        let (front, list) = line.split_once('(').expect("it has parameters");
        let (returns, name) = front.rsplit_once(' ').expect("it has a return type");
        let signature = Signature::parse(&format!("{returns}({}", list.trim_end_matches(';')));
        let signature = signature.unwrap_or_else(|| panic!("cannot read the line {line:?}"));
        self.routines.push(Routine {
            name: name.into(),
            signature,
            heading: self.heading.take(),
            body: None,
        });
    }

    fn supported(&mut self, [names, parameters, after, expression]: [&str; 4]) {
        for name in names.split('|') {
            for member in self.families.get(after).cloned().unwrap_or_default() {
                let member = member.replace(
                    '%',
                    &if member.starts_with('%') { name.to_owned() } else { name.to_lowercase() },
                );
                let [name, more, after, around] = split(&member);
                self.supported([
                    name,
                    &format!("{parameters}, {more}"),
                    after,
                    &around.replace('@', expression),
                ]);
            }
            if !self.families.contains_key(after) {
                let [narrow, wide] = [false, true]
                    .map(|wide| self.routine(name, parameters, after, expression, wide));
                let differs = narrow.signature != wide.signature;
                self.routines.extend([narrow].into_iter().chain(differs.then_some(wide)));
            }
        }
    }

    /// The C type and Rust type of a kind, and what else the table says of it.
    fn kind(&self, name: &str, wide: bool) -> (String, String, &[String]) {
        let fields = self.kinds.get(name).unwrap_or_else(|| panic!("there is no kind {name}"));
        let pick = |both: &str| {
            both.split_once('/').map_or(both, |pair| if wide { pair.1 } else { pair.0 }).to_owned()
        };
        (pick(&fields[0]), pick(&fields[1]), &fields[2..])
    }

    fn parameter(&self, text: &str, wide: bool) -> (Parameter, Argument) {
        let usual = || Some((text, &**self.names.get(text.trim_start_matches('_'))?));
        let (name, form) =
            text.split_once(':').or_else(usual).unwrap_or_else(|| panic!("{text} has no kind"));
        let (form, len) = form.trim_end_matches(']').split_once(';').unwrap_or((form, ""));
        let (marks, kind) = form.split_at(form.find(char::is_alphabetic).expect("it has a kind"));
        let (c_type, rust_type, more) = self.kind(kind.trim_end_matches([']', '!']), wide);
        let field = |index: usize| more.get(index).map(|text| text.replace('$', name));
        let converted = match (marks, len) {
            ("", _) => field(0).filter(|_| !kind.ends_with('!')),
            ("&" | ">", _) => Some(format!("checked({name}, {name:?})?")),
            (_, "") => None,
            ("[", _) => Some(format!("array({name}, {name:?}, {len})?")),
            ("[&", _) => Some(format!("array_mut({name}, {name:?}, {len})?")),
            _ => Some(format!("Output::new({name}, {name:?}, {len})")),
        };
        let pointer = format!("{}*", declare(&c_type, ""));
        let (c_type, rust_type) = match marks {
            "" => (c_type, rust_type),
            "[" => (format!("const {pointer}"), format!("*const {rust_type}")),
            _ => (pointer, format!("*mut {rust_type}")),
        };
        let (culprit, is_result) = (field(1).filter(|_| marks.is_empty()), marks == ">");
        (
            Parameter { c_type, name: name.into() },
            Argument { name: name.into(), rust_type, converted, culprit, is_result },
        )
    }

    fn routine(
        &mut self,
        name: &str,
        list: &str,
        after: &str,
        expression: &str,
        wide: bool,
    ) -> Routine {
        let named = list.split(", ").filter(|text| !["", "..."].contains(text));
        let (parameters, arguments) = named.map(|text| self.parameter(text, wide)).unzip();
        let returns = after.strip_prefix("-> ").map(|kind| self.kind(kind, wide));
        let (c_type, returns) =
            returns.map_or(("int".into(), None), |(c, rust, _)| (c, Some(rust)));
        Routine {
            name: format!("MPI_{name}{}", if wide { "_c" } else { "" }),
            signature: Signature { returns: c_type, parameters, variadic: list.ends_with("...") },
            heading: self.heading.take(),
            body: Some(Body { arguments, returns, expression: expression.into(), wide }),
        }
    }
}

/// All routines, in the order of the tables.
pub(super) fn routines() -> Vec<Routine> {
    let mut reader = Reader::default();
    TABLES.join("\n").replace("\n    ", " ").lines().for_each(|line| reader.line(line));
    reader.routines
}
