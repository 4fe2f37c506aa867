//! The Rust side of each routine: it evaluates the table's expression and reports its error.

use super::{Routine, routines};
use crate::signature::Parameter;

/// Rust source for all entry points.
pub fn entry_points() -> String {
    let routines = routines();
    let names: Vec<_> = routines.iter().map(|routine| &*routine.name).collect();
    let list = format!("pub(super) const ROUTINES: &str = \"{}\";\n", names.join(" "));
    list + &routines.iter().map(entry_point).collect::<String>()
}

fn rust_type(c_type: &str, element: &str) -> String {
    if let Some(pointee) = c_type.strip_suffix('*') {
        let (kind, pointee) =
            pointee.strip_prefix("const ").map_or(("mut", pointee), |rest| ("const", rest));
        return format!(
            "*{kind} {}",
            if pointee == "void " { "u8".into() } else { rust_type(pointee.trim(), element) }
        );
    }
    match c_type {
        "TYPE" => element,
        "void" => "()",
        "char" => "c_char",
        "int" => "c_int",
        "long" => "c_long",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "uint64_t" => "u64",
        "shmem_ctx_t" => "CtxHandle",
        "shmem_team_t" => "TeamHandle",
        "shmem_team_config_t" => "TeamConfig",
        "shmem_ctx_session_config_t" => "usize",
        other => panic!("no Rust type for {other}"),
    }
    .to_owned()
}

fn entry_point(routine: &Routine) -> String {
    let Routine { name, body, .. } = routine;
    let counted = "let _call = observed_call!(ROUTINE);";
    let function = Function::of(routine);
    if !body.contains("ctx") {
        return function.source("", name, counted);
    }
    // A call that has something to do at its end needs a stack frame, which these cannot afford.
    // So while anything is observed they jump to a twin.
    let (twin, arguments) = (format!("observed_{name}"), &function.arguments);
    let is_atomic = [".update(", ".fetch"].iter().any(|method| body.contains(method));
    let active = if is_atomic && !names_ctx(routine) {
        "active_for_atomic(pe as usize)"
    } else {
        "active()"
    };
    let detour = format!("if {active} {{ return unsafe {{ farside_{twin}({arguments}) }}; }}");
    let plain = function.source("", name, &format!("const OBSERVED: bool = false; {detour}"));
    let start = format!("const OBSERVED: bool = true; {counted}");
    plain + &function.source("#[cold] #[inline(never)] ", &twin, &start)
}

fn names_ctx(routine: &Routine) -> bool {
    routine.pattern.parameters.iter().any(|parameter| parameter.name == "ctx")
}

/// The parts of a routine's Rust function.
struct Function<'a> {
    routine: &'a str,
    parameters: String,
    /// The parameters' names.
    arguments: String,
    returns: String,
    body: String,
}

impl<'a> Function<'a> {
    fn of(routine: &'a Routine) -> Self {
        let Routine { name, pattern, body: expression, .. } = routine;
        let element = routine.element.map_or("()", |element| element.rust);
        // A long double crosses by address, and a result goes through one more parameter.
        let by_address = |c_type: &str| c_type == "TYPE" && element == "LongDouble";
        let [mut parameters, mut arguments, mut body] = [const { String::new() }; 3];
        if expression.contains("ctx") && !names_ctx(routine) {
            body += "let ctx = CtxHandle::DEFAULT; ";
        }
        for Parameter { c_type, name } in &pattern.parameters {
            let reference = if by_address(c_type) { "&" } else { "" };
            parameters += &format!("{name}: {reference}{}, ", rust_type(c_type, element));
            arguments += &format!("{name}, ");
            if by_address(c_type) {
                body += &format!("let {name} = *{name}; ");
            }
        }
        let expression = expression.replace("<T,", &format!("<{element},"));
        let call = format!("enter(ROUTINE, #[inline(always)] || unsafe {{ {expression} }})");
        let returns = if by_address(&pattern.returns) {
            parameters += &format!("result: &mut MaybeUninit<{element}>");
            arguments += "result";
            body += &format!("result.write({call});");
            "()".to_owned()
        } else {
            body += &call;
            rust_type(&pattern.returns, element)
        };
        Self { routine: name, parameters, arguments, returns, body }
    }

    /// The function `farside_{symbol}`, which runs `start` before the routine's work.
    fn source(&self, attributes: &str, symbol: &str, start: &str) -> String {
        let Self { routine, parameters, returns, body, .. } = self;
        format!(
            "{attributes}#[unsafe(no_mangle)]\n\
             unsafe extern \"C\" fn farside_{symbol}({parameters}) -> {returns} {{\n    \
             const ROUTINE: &str = \"{routine}\"; {start}\n    {body}\n}}\n"
        )
    }
}
