//! The MPI surface.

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

fn entry_point(name: &str, Body { arguments, returns, expression, wide }: &Body) -> String {
    let each = |text: &dyn Fn(&table::Argument) -> Option<String>| {
        arguments.iter().filter_map(text).collect::<String>()
    };
    let parameters = each(&|argument| Some(format!("{}: {}, ", argument.name, argument.rust_type)));
    let front =
        format!("#[unsafe(no_mangle)]\nunsafe extern \"C\" fn farside_{name}({parameters})");
    if let Some(returns) = returns {
        return format!("{front} -> {returns} {{ {expression} }}\n");
    }
    if let Some((shortcut, expression)) = expression.split_once(" or else ") {
        let general = Body {
            arguments: arguments.clone(),
            returns: None,
            expression: expression.into(),
            wide: *wide,
        };
        let general =
            entry_point(name, &general).replace("#[unsafe(no_mangle)]", "#[inline(never)]");
        let names = each(&|argument| Some(format!("{}, ", argument.name)));
        return format!(
            "{front} -> c_int {{\n{general}    if quickly(#[inline(always)] || unsafe {{ {shortcut} }}) {{ return abi::SUCCESS; }}\n    \
             unsafe {{ farside_{name}({names}) }}\n}}\n"
        );
    }
    let conversions = each(&|argument| {
        Some(format!("let {} = {}; ", argument.name, argument.converted.as_ref()?))
    });
    let results =
        each(&|argument| argument.is_result.then(|| format!("{}_value, ", argument.name)));
    let results = if results.is_empty() { "_" } else { results.trim_end_matches(", ") };
    let stores = each(&|argument| {
        argument.is_result.then(|| format!("*{0} = {0}_value.give(); ", argument.name))
    });
    let culprit =
        arguments.iter().find_map(|argument| argument.culprit.as_deref()).unwrap_or("None");
    let width = if *wide { "Wide" } else { "Narrow" };
    format!(
        "{front} -> c_int {{\n    const ROUTINE: &str = \"{name}\"; const WIDTH: Width = Width::{width};\n    \
         let _call = observed_call!(ROUTINE);\n    enter(ROUTINE, move || unsafe {{ {culprit} }}, #[inline(always)] || unsafe {{\n        \
         {conversions}\n        let ({results}) = {expression};\n        {stores}Ok(())\n    }})\n}}\n"
    )
}
