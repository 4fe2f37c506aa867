//! `shmem.h`, `shmemx.h` and `pshmem.h`.

use super::Routine;
use crate::NOTICE;
use std::collections::{BTreeMap, HashSet};

pub(super) fn shmemx_h(extensions: &[Routine]) -> String {
    NOTICE.to_owned()
        + &include_str!("../../templates/shmemx.h")
            .replace("@PROTOTYPES@\n", &prototypes(extensions, ""))
}

pub(super) fn shmem_h(routines: &[Routine]) -> String {
    let generics = generics(routines);
    let each = |write: fn(&str, &[&Routine]) -> String| {
        generics.iter().map(|(name, cases)| write(name, cases)).collect::<String>()
    };
    let version = env!("CARGO_PKG_VERSION");
    NOTICE.to_owned()
        + &include_str!("../../templates/shmem.h")
            .replace("@VERSION@", version)
            .replace("@VERSION_MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
            .replace("@VERSION_MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
            .replace("@PROTOTYPES@\n", &prototypes(routines, ""))
            .replace("@OVERLOADS@\n", &each(overloads))
            .replace("@GENERICS@\n", &each(selection))
}

pub(super) fn pshmem_h(routines: &[Routine]) -> String {
    NOTICE.to_owned()
        + &include_str!("../../templates/pshmem.h")
            .replace("@PROTOTYPES@\n", &prototypes(routines, "p"))
}

/// Wraps a declaration in what it needs besides `storage`.
fn decorated(routine: &Routine, storage: &str, declaration: String) -> String {
    let marks =
        [(routine.deprecated, " FARSIDE_DEPRECATED"), (routine.noreturn, " FARSIDE_NORETURN")];
    let marks: String = marks.iter().filter(|(wanted, _)| *wanted).map(|(_, mark)| *mark).collect();
    let extension = if routine.is_complex() { "FARSIDE_EXTENSION " } else { "" };
    format!("{extension}{storage}{marks} {declaration}\n")
}

fn prototypes(routines: &[Routine], prefix: &str) -> String {
    let prototype = |routine: &Routine| {
        decorated(
            routine,
            "FARSIDE_API",
            routine.signature.declare(&format!("{prefix}{}", routine.name)) + ";",
        )
    };
    let sections = routines.chunk_by(|a, b| a.section == b.section);
    sections
        .map(|section| {
            format!(
                "\n/* {} */\n{}",
                section[0].section,
                section.iter().map(prototype).collect::<String>()
            )
        })
        .collect()
}

/// The cases of each generic routine: one for each form and distinct C type.
fn generics(routines: &[Routine]) -> BTreeMap<&str, Vec<&Routine>> {
    let (mut generics, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for routine in routines {
        if let (Some(name), Some(element)) = (routine.generic.as_deref(), routine.element)
            && seen.insert((name, routine.takes_ctx, element.underlying))
        {
            generics.entry(name).or_default().push(routine);
        }
    }
    generics
}

fn overloads(name: &str, cases: &[&Routine]) -> String {
    // Where a C function has the generic's name, it is one of the overloads already.
    let is_c_function = |case: &Routine| case.name == name || case.name == "shmem_long_wait_until";
    let overload = |case: &&Routine| {
        let definition = format!(
            "{} {{ {} }}",
            case.signature.declare(name),
            case.signature.forward_to(&case.name)
        );
        decorated(case, "inline", definition)
    };
    cases.iter().filter(|case| !is_c_function(case)).map(overload).collect()
}

/// The C11 macro. The number of arguments says whether the first is a context.
fn selection(name: &str, cases: &[&Routine]) -> String {
    let form = |macro_name: &str, cases: &[&Routine]| {
        let parameters = &cases[0].pattern.parameters;
        let typed = parameters
            .iter()
            .position(|parameter| parameter.c_type.contains("TYPE"))
            .expect("a generic has a type");
        let list =
            (0..parameters.len()).map(|index| format!("a{index}")).collect::<Vec<_>>().join(", ");
        let choice = |case: &&Routine| {
            format!(", \\\n    {}: {}", case.element.map_or("", |element| element.c), case.name)
        };
        let choices: String = cases.iter().map(choice).collect();
        format!("#define {macro_name}({list}) _Generic(*(a{typed}){choices})({list})\n")
    };
    let (with_ctx, plain): (Vec<_>, Vec<_>) =
        cases.iter().partition(|case| case.takes_ctx == Some(true));
    if with_ctx.is_empty() {
        return form(name, &plain);
    }
    let count = plain[0].pattern.parameters.len();
    let stem = name.to_uppercase();
    format!(
        "{}{}#define {name}(...) FARSIDE_BY_COUNT(FARSIDE_{stem}_, __VA_ARGS__)(__VA_ARGS__)\n",
        form(&format!("FARSIDE_{stem}_{count}"), &plain),
        form(&format!("FARSIDE_{stem}_{}", count + 1), &with_ctx),
    )
}
