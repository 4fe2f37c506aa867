//! Reads `tables/shmem.txt`, whose header gives the format.

use crate::signature::{Parameter, Signature};
use std::collections::HashMap;

/// A type that routines come in.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    /// Its name within routines' names.
    pub name: &'static str,
    /// The C type.
    pub c: &'static str,
    /// The Rust type.
    pub rust: &'static str,
    /// The C type that a generic selection sees.
    pub underlying: &'static str,
}

/// One C function.
#[derive(Clone, Debug)]
pub struct Routine {
    /// Its name.
    pub name: String,
    /// The heading that it stands under.
    pub section: &'static str,
    /// Its signature, with `TYPE` filled in.
    pub signature: Signature,
    /// The same, with `TYPE` left standing.
    pub pattern: Signature,
    /// What `TYPE` stands for.
    pub element: Option<Type>,
    /// The Rust expression that does the work.
    pub body: &'static str,
    /// The generic routine that it is a case of.
    pub generic: Option<String>,
    /// For one of a pair of forms: whether this is the one that takes a context.
    pub takes_ctx: Option<bool>,
    /// Whether the standard deprecates it.
    pub deprecated: bool,
    /// Whether it ends the process.
    pub noreturn: bool,
}

impl Routine {
    /// Whether it has a complex type, which is an extension in C++.
    pub fn is_complex(&self) -> bool {
        self.element.is_some_and(|element| element.c.contains("_Complex"))
    }
}

/// Every routine, in the order of the table.
pub fn routines() -> Vec<Routine> {
    let mut sets: HashMap<&str, Vec<Type>> = HashMap::new();
    let (mut section, mut signature, mut body) = ("", None, "");
    let mut routines = Vec::new();
    for line in include_str!("../../tables/shmem.txt").lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            section = heading;
        } else if line.is_empty() || line.starts_with('#') {
        } else if let Some(fields) = line.strip_prefix("type ") {
            let fields: Vec<_> = fields.split(": ").collect();
            let underlying = fields.get(3).unwrap_or(&fields[1]);
            sets.insert(
                fields[0],
                vec![Type { name: fields[0], c: fields[1], rust: fields[2], underlying }],
            );
        } else if let Some((name, members)) =
            line.strip_prefix("set ").and_then(|set| set.split_once(": "))
        {
            sets.insert(name, members.split(' ').flat_map(|member| sets[member].clone()).collect());
        } else if let Some(expression) = line.strip_prefix("  = ") {
            body = expression;
        } else if let Some(names) = line.strip_prefix("  ") {
            let signature =
                signature.as_ref().unwrap_or_else(|| panic!("no signature for {names}"));
            routines.extend(expand(names, &sets, (section, signature, body)));
        } else {
            signature = Signature::parse(line);
        }
    }
    routines
}

/// The routines of one line of names.
fn expand(
    line: &str,
    sets: &HashMap<&str, Vec<Type>>,
    (section, pattern, body): (&'static str, &Signature, &'static str),
) -> Vec<Routine> {
    let words: Vec<_> = line.split(' ').collect();
    let known = |word: &&str| {
        sets.contains_key(word) || ["ctx", "generic", "deprecated", "noreturn"].contains(word)
    };
    assert!(words[1..].iter().all(known), "unknown set or flag in {line:?}");
    let set = words.get(1).and_then(|name| sets.get(name));
    let elements = set.map_or(vec![None], |set| set.iter().copied().map(Some).collect());
    let forms = if words.contains(&"ctx") { &[Some(false), Some(true)][..] } else { &[None] };
    let routine = |takes_ctx, element: Option<Type>| {
        let (mut name, mut pattern) =
            (words[0].replace('%', element.map_or("", |element| element.name)), pattern.clone());
        if takes_ctx == Some(true) {
            name = name.replacen("shmem_", "shmem_ctx_", 1);
            pattern
                .parameters
                .insert(0, Parameter { c_type: "shmem_ctx_t".into(), name: "ctx".into() });
        }
        let mut signature = pattern.clone();
        for c_type in signature
            .parameters
            .iter_mut()
            .map(|parameter| &mut parameter.c_type)
            .chain([&mut signature.returns])
        {
            *c_type = c_type.replace("TYPE", element.map_or("", |element| element.c));
        }
        let generic = words.contains(&"generic").then(|| words[0].replace("%_", ""));
        let [deprecated, noreturn] = ["deprecated", "noreturn"].map(|flag| words.contains(&flag));
        Routine {
            name,
            section,
            signature,
            pattern,
            element,
            body,
            generic,
            takes_ctx,
            deprecated,
            noreturn,
        }
    };
    forms
        .iter()
        .flat_map(|&form| elements.iter().map(move |&element| (form, element)))
        .map(|(form, element)| routine(form, element))
        .collect()
}
