//! The compiler wrappers. The name called picks the language and the library.

use farside_tools::{Failure, VERSION, execute, print};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// Options with which the compiler does not produce a program or a shared library.
const NO_LINK: [&str; 7] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only", "-r"];
/// Options whose value, the next argument, is not an input file.
const WITH_VALUE: [&str; 20] = [
    "-o",
    "-x",
    "-I",
    "-L",
    "-D",
    "-U",
    "-B",
    "-MF",
    "-MT",
    "-MQ",
    "-include",
    "-imacros",
    "-isystem",
    "-iquote",
    "-isysroot",
    "-target",
    "--param",
    "-Xlinker",
    "-Xassembler",
    "-Xpreprocessor",
];
/// Inputs that are precompiled, not linked.
const HEADERS: [&str; 4] = [".h", ".hh", ".hpp", ".hxx"];

struct Wrapper {
    /// The variable that chooses the compiler.
    variable: &'static str,
    compiler: Vec<OsString>,
    library: &'static str,
    include: PathBuf,
    lib: PathBuf,
}

/// What the user's arguments ask of the compiler.
#[derive(Default)]
struct Request {
    has_input: bool,
    has_linkable: bool,
    stops_early: bool,
    is_static: bool,
}

fn main() -> ExitCode {
    farside_tools::main(run)
}

fn run(name: &str) -> Result<u8, Failure> {
    let mut wrapper = Wrapper::new(name)?;
    let (mut arguments, mut query) = (Vec::new(), None);
    for argument in std::env::args_os().skip(1) {
        let text = argument.to_str().unwrap_or_default();
        let option = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
        match option.replace('_', "-").as_str() {
            "show" | "showme" => query = Some("all".into()),
            "compile-info" => query = Some("compile-line".into()),
            "link-info" => query = Some("link-line".into()),
            "show-compile-info" => query = Some("compile".into()),
            "show-link-info" => query = Some("link".into()),
            _ => match option.split_once([':', '=']) {
                Some(("showme", what)) => query = Some(what.to_owned()),
                Some(("cc" | "cxx", compiler)) => wrapper.compiler = words(compiler.as_ref()),
                _ => arguments.push(argument),
            },
        }
    }
    if arguments == ["--help"] {
        return print(wrapper.help(name));
    }

    let request = Request::of(&arguments);
    let (compile, link) = (wrapper.compile_flags(), wrapper.link_flags(request.is_static));
    let line =
        |flags: &[&[OsString]]| [&wrapper.compiler[..], &arguments, &flags.concat()].concat();
    // Both sets of flags have `-pthread`.
    let linking = line(&[&compile[..1], &link]);
    let command = match request {
        Request { has_linkable: true, stops_early: false, .. } => linking.clone(),
        Request { has_input: true, .. } | Request { stops_early: true, .. } => line(&[&compile]),
        _ if query.is_some() => linking.clone(),
        _ => line(&[]),
    };
    let shown = match query.as_deref() {
        None => return Err(wrapper.compile(&command, request.has_input)),
        Some("all") => command,
        Some("compile-line") => line(&[&compile]),
        Some("link-line") => linking,
        Some("compile") => compile,
        Some("link") => link,
        Some("command") => wrapper.compiler,
        Some("incdirs") => vec![wrapper.include.into()],
        Some("libdirs") => vec![wrapper.lib.into()],
        Some("libs") => vec![wrapper.library.into(), "m".into()],
        Some("version") => return print(format!("{name} (Farside) {VERSION}\n")),
        Some(other) => return Err(format!("--showme:{other} is unknown: see {name} --help").into()),
    };
    let shown: Vec<_> = shown.iter().map(|word| quote(word.as_bytes())).collect();
    print([shown.join(&b' '), b"\n".into()].concat())
}

impl Wrapper {
    fn new(name: &str) -> Result<Self, Failure> {
        let cxx = ["c++", "cxx", "CC"].iter().any(|mark| name.contains(mark));
        let (library, variables) = match name.starts_with("mpi") {
            true => ("mpi", ["MPICH_CC", "MPICH_CXX"]),
            false => ("shmem", ["OSHMEM_CC", "OSHMEM_CXX"]),
        };
        let variable = variables[usize::from(cxx)];
        let mut compiler = words(&std::env::var_os(variable).unwrap_or_default());
        if compiler.is_empty() {
            compiler.push(if cxx { "c++" } else { "cc" }.into());
        }
        let mut prefix = std::env::current_exe()?;
        prefix.pop();
        prefix.pop();
        Ok(Self {
            variable,
            compiler,
            library,
            include: prefix.join("include"),
            lib: prefix.join("lib"),
        })
    }

    fn compile_flags(&self) -> Vec<OsString> {
        vec![joined("-I", self.include.as_ref()), "-pthread".into()]
    }

    fn link_flags(&self, is_static: bool) -> Vec<OsString> {
        let lib = self.lib.as_os_str();
        let mut flags = vec!["-pthread".into(), joined("-L", lib)];
        // A static PIE with a run path crashes as it starts, and `-Wl` splits at commas.
        match (is_static, lib.as_bytes().contains(&b',')) {
            (true, _) => {}
            (false, true) => flags.extend(["-Xlinker".into(), joined("-rpath=", lib)]),
            (false, false) => flags.push(joined("-Wl,-rpath,", lib)),
        }
        flags.extend([joined("-l", self.library.as_ref()), "-lm".into()]);
        flags.extend(is_static.then(|| "-ldl".into()));
        flags
    }

    /// Becomes the compiler, or says why not.
    fn compile(&self, command: &[OsString], needs_tree: bool) -> Failure {
        let header = self.include.join(self.library).with_extension("h");
        if needs_tree && !header.exists() {
            let header = header.display();
            return format!("{header} is missing: use the wrapper that `make install` installs")
                .into();
        }
        let (variable, inside) = (self.variable, format!("_FARSIDE_{}", self.variable));
        if std::env::var_os(&inside).is_some() {
            return format!("{variable} leads back to this wrapper: set it to a compiler").into();
        }
        let hint = format!("; {variable} chooses the compiler");
        execute(Command::new(&command[0]).args(&command[1..]).env(inside, "1"), &hint)
    }

    fn help(&self, name: &str) -> String {
        format!(
            "Compiles and links a program with Farside.\n\n\
             Usage: {name} [COMPILER ARGUMENTS]\n\n\
             Options:\n  \
             -show, --showme   Print the compiler's command line instead of running it\n  \
             --showme:compile  Print the flags added for compiling\n  \
             --showme:link     Print the flags added for linking\n  \
             --showme:WHAT     Print the command, incdirs, libdirs, libs or version\n\n\
             All other arguments go to the compiler, which {} chooses. It is now {}.\n",
            self.variable,
            self.compiler.join(OsStr::new(" ")).display()
        )
    }
}

impl Request {
    fn of(arguments: &[OsString]) -> Self {
        // The compiler reads further arguments from `@FILE`.
        let expand = |argument: &OsString| {
            let file = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
            // Reading a pipe would leave nothing for the compiler.
            let file = file.filter(|file| std::path::Path::new(file).is_file());
            match file.and_then(|file| std::fs::read(file).ok()) {
                Some(text) => words(&OsString::from_vec(text)),
                None => vec![argument.clone()],
            }
        };
        let mut request = Self::default();
        let mut arguments = arguments.iter().flat_map(expand);
        while let Some(argument) = arguments.next() {
            let argument = argument.to_string_lossy();
            match argument.trim_matches(['"', '\'']) {
                option if NO_LINK.contains(&option) => request.stops_early = true,
                option if WITH_VALUE.contains(&option) => _ = arguments.next(),
                "-static" | "--static" | "-static-pie" => request.is_static = true,
                option if option.starts_with("-l") => request.has_linkable = true,
                option if option.starts_with('-') && option != "-" => {}
                input => {
                    request.has_input = true;
                    request.has_linkable |= !HEADERS.iter().any(|end| input.ends_with(end));
                }
            }
        }
        request
    }
}

fn words(text: &OsStr) -> Vec<OsString> {
    let words = text.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).into()).collect()
}

fn joined(option: &str, value: &OsStr) -> OsString {
    [option.as_ref(), value].into_iter().collect()
}

/// Quotes `word` for a shell, in the one style that CMake also reads: `-I"a b"`.
fn quote(word: &[u8]) -> Vec<u8> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-+_=,./:@%".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return word.into();
    }
    let options = [&b"-I"[..], b"-L", b"-Wl,"];
    let option = options.into_iter().find(|option| word.starts_with(option)).unwrap_or_default();
    let mut quoted = [option, b"\""].concat();
    for &byte in &word[option.len()..] {
        quoted.extend(b"\"$`\\".contains(&byte).then_some(b'\\'));
        quoted.push(byte);
    }
    quoted.push(b'"');
    quoted
}
