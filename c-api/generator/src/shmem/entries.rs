//! The Rust side of each routine: it evaluates the table's expression and reports its error.

use super::{Routine, routines};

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
    let Routine { name, pattern, body, .. } = routine;
    let element = routine.element.map_or("()", |element| element.rust);
    // See the stubs.
    let by_address = |c_type: &str| c_type == "TYPE" && element == "LongDouble";
    let mut arguments = String::new();
    let parameters = pattern.parameters.iter().map(|parameter| {
        arguments += &format!("{}, ", parameter.name);
        let reference = if by_address(&parameter.c_type) { "&" } else { "" };
        format!("{}: {reference}{}, ", parameter.name, rust_type(&parameter.c_type, element))
    });
    let (mut parameters, mut returns) =
        (parameters.collect::<String>(), rust_type(&pattern.returns, element));
    let mut call = format!(
        "enter(ROUTINE, #[inline(always)] || unsafe {{ {} }})",
        body.replace("<T,", &format!("<{element},"))
    );
    if by_address(&pattern.returns) {
        arguments += "result";
        parameters += &format!("result: &mut MaybeUninit<{element}>");
        (returns, call) = ("()".into(), format!("result.write({call});"));
    }
    let has_ctx = pattern.parameters.iter().any(|parameter| parameter.name == "ctx");
    let ctx = if !has_ctx && body.contains("ctx") { "let ctx = CtxHandle::DEFAULT;" } else { "" };
    let values = pattern.parameters.iter().filter(|parameter| by_address(&parameter.c_type));
    let values: String = values.map(|value| format!("let {0} = *{0};", value.name)).collect();
    let function = |mark: &str, symbol: &str, start: &str| {
        format!(
            "{mark}#[unsafe(no_mangle)]\nunsafe extern \"C\" fn farside_{symbol}({parameters}) -> {returns} {{\n    \
             const ROUTINE: &str = \"{name}\"; {start} {ctx} {values}\n    {call}\n}}\n"
        )
    };
    let counted = "let _call = observed_call!(ROUTINE);";
    if !body.contains("ctx") {
        return function("", name, counted);
    }
    // A call that has something to do at its end needs a stack frame, which these cannot afford.
    let twin = format!("observed_{name}");
    let is_atomic = !has_ctx && [".update(", ".fetch"].iter().any(|method| body.contains(method));
    let active = if is_atomic { "active_for_atomic(pe as usize)" } else { "active()" };
    let detour = format!("if {active} {{ return unsafe {{ farside_{twin}({arguments}) }}; }}");
    function("", name, &format!("const OBSERVED: bool = false; {detour}"))
        + &function(
            "#[cold] #[inline(never)] ",
            &twin,
            &format!("const OBSERVED: bool = true; {counted}"),
        )
}
