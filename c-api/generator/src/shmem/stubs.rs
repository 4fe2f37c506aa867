//! The C side of each routine. Stable Rust has no weak symbols, variadic functions or `long double`.

use super::Routine;
use crate::NOTICE;
use crate::signature::{Parameter, Signature};

const LONG_DOUBLE: &str = "long double";

pub(super) fn stubs(routines: &[Routine]) -> String {
    let stubs: String = routines.iter().map(stub).collect();
    // Without its macros, the header holds each definition against its declaration.
    format!(
        "{NOTICE}#define FARSIDE_NO_GENERICS\n#include <pshmem.h>\n#include <shmemx.h>\n#include \"startup.h\"\n{stubs}"
    )
}

fn stub(Routine { name, signature, noreturn, .. }: &Routine) -> String {
    let core_name = format!("farside_{name}");
    let mut core = Signature { variadic: false, ..signature.clone() };
    let mut call = core.clone();
    // A long double crosses by address, and a result goes through one more parameter.
    for (parameter, argument) in core.parameters.iter_mut().zip(&mut call.parameters) {
        if parameter.c_type == LONG_DOUBLE {
            (parameter.c_type, argument.name) =
                ("const long double *".into(), format!("&{}", argument.name));
        }
    }
    let body = if signature.returns == LONG_DOUBLE {
        for (signature, name) in [(&mut core, "result"), (&mut call, "&result")] {
            signature.returns = "void".into();
            signature
                .parameters
                .push(Parameter { c_type: "long double *".into(), name: name.into() });
        }
        format!("long double result; {} return result;", call.forward_to(&core_name))
    } else {
        call.forward_to(&core_name)
    };
    let noreturn = if *noreturn { "FARSIDE_NORETURN " } else { "" };
    format!(
        "\n{noreturn}{};\n{} {{ {body} }}\n{} __attribute__((weak, alias(\"p{name}\")));\n",
        core.declare(&core_name),
        signature.declare(&format!("p{name}")),
        signature.declare(name),
    )
}
