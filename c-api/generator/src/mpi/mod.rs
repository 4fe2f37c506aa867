//! The MPI surface.

// A link to the file that the library itself uses.
#[allow(dead_code, reason = "only its tables are needed here")]
mod abi;
mod table;

use crate::signature::Signature;
use crate::{File, NOTICE};
use table::{Body, Routine, routines};

/// The header and the stubs.
pub fn c_files() -> Vec<File> {
    let routines = routines();
    let stubs: String = routines.iter().map(stub).collect();
    let stubs = format!("{NOTICE}{}{stubs}", include_str!("../../templates/mpi_stubs.c"));
    vec![("include/mpi.h", header(&routines)), ("mpi_stubs.c", stubs)]
}

fn declare(signature: &Signature, name: &str) -> String {
    signature.declare(name).replace("int[3] *ranges", "int ranges[][3]")
}

fn header(routines: &[Routine]) -> String {
    let define = |(name, c_type, value): (String, &str, i32)| match (c_type, value) {
        ("int", ..0) => format!("#define {name} ({value})\n"),
        ("int", _) => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({c_type}){value:#010x})\n"),
    };
    let prototypes = |prefix: &str| -> String {
        let one = |routine: &Routine| {
            let heading = routine.heading.as_ref().filter(|_| prefix.is_empty());
            let heading = heading.map_or(String::new(), |heading| format!("\n/* {heading} */\n"));
            format!(
                "{heading}{};\n",
                declare(&routine.signature, &format!("{prefix}{}", routine.name))
            )
        };
        routines.iter().map(one).collect()
    };
    let text = include_str!("../../templates/mpi.h")
        .replace("@CONSTANTS@", &abi::constants().map(define).collect::<String>())
        .replace("@ROUTINES@", &prototypes(""))
        .replace("@PROFILING@", &prototypes("P"))
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    format!("{NOTICE}{text}")
}

/// The `PMPI_` function in C, and its weak `MPI_` twin.
fn stub(Routine { name, signature, body, .. }: &Routine) -> String {
    let core_name = format!("farside_{name}");
    let (core, statement) = if body.is_some() {
        let core = Signature { variadic: false, ..signature.clone() };
        (format!("{};\n", declare(&core, &core_name)), signature.forward_to(&core_name))
    } else {
        let [comm, handler] = ["MPI_Comm", "MPI_Errhandler"].map(|c_type| {
            let given = signature.parameters.iter().find(|parameter| parameter.c_type == c_type);
            given.map_or(format!("{}_NULL", c_type.to_uppercase()), |given| given.c_name().into())
        });
        (String::new(), format!("return farside_unsupported(\"{name}\", {comm}, {handler});"))
    };
    let (strong, weak) = (declare(signature, &format!("P{name}")), declare(signature, name));
    format!(
        "\n{core}{strong} {{ {statement} }}\n{weak} __attribute__((weak, alias(\"P{name}\")));\n"
    )
}

/// Rust source for all entry points.
pub fn entry_points() -> String {
    let routines = routines();
    let supported = || routines.iter().filter_map(|it| Some((&*it.name, it.body.as_ref()?)));
    let counted: Vec<_> =
        supported().filter(|(_, body)| body.returns.is_none()).map(|it| it.0).collect();
    let list = format!("pub(super) const ROUTINES: &str = \"{}\";\n", counted.join(" "));
    list + &supported().map(|(name, body)| entry_point(name, body)).collect::<String>()
}

/// The Rust entry point of one routine.
fn entry_point(name: &str, body: &Body) -> String {
    let parameters = body.each(|it| Some(format!("{}: {}, ", it.name, it.rust_type)));
    let head = format!("unsafe extern \"C\" fn farside_{name}({parameters})");
    let rest = match (&body.returns, body.expression.split_once(" or else ")) {
        (Some(returns), _) => format!("-> {returns} {{ {} }}", body.expression),
        (None, None) => checked_call(name, body, &body.expression),
        // The general path is a function of its own, so that the short one needs no stack frame.
        (None, Some((short, general))) => format!(
            "-> c_int {{
    #[inline(never)]
    {head} {}
    if quickly(#[inline(always)] || unsafe {{ {short} }}) {{ return abi::SUCCESS; }}
    unsafe {{ farside_{name}({}) }}
}}",
            checked_call(name, body, general),
            body.each(|it| Some(format!("{}, ", it.name)))
        ),
    };
    format!("#[unsafe(no_mangle)]\n{head} {rest}\n")
}

/// The return type and block of a function that converts its arguments, evaluates `expression`, and
/// stores the results or raises the error.
fn checked_call(name: &str, body: &Body, expression: &str) -> String {
    let conversions =
        body.each(|it| Some(format!("let {} = {}; ", it.name, it.converted.as_ref()?)));
    let results = body.each(|it| it.is_result.then(|| format!("{}_value, ", it.name)));
    let results = if results.is_empty() { "_" } else { results.trim_end_matches(", ") };
    let stores =
        body.each(|it| it.is_result.then(|| format!("*{0} = {0}_value.give(); ", it.name)));
    let culprit = body.arguments.iter().find_map(|it| it.culprit.as_deref()).unwrap_or("None");
    let width = if body.wide { "Wide" } else { "Narrow" };
    format!(
        "-> c_int {{
    const ROUTINE: &str = {name:?};
    const WIDTH: Width = Width::{width};
    let _call = observed_call!(ROUTINE);
    enter(ROUTINE, move || unsafe {{ {culprit} }}, #[inline(always)] || unsafe {{
        {conversions}
        let ({results}) = {expression};
        {stores}Ok(())
    }})
}}"
    )
}
