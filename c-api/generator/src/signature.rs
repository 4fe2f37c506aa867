//! C function signatures.

/// One parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its C type, such as `const long *`.
    pub c_type: String,
    /// Its name. A leading `_` says that the Rust side does not use it.
    pub name: String,
}

impl Parameter {
    /// Its name in C.
    pub fn c_name(&self) -> &str {
        self.name.trim_start_matches('_')
    }
}

/// A return type and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The C return type.
    pub returns: String,
    /// The named parameters.
    pub parameters: Vec<Parameter>,
    /// Whether `...` follows them.
    pub variadic: bool,
}

/// `name` with its type, spaced as people write it.
pub fn declare(c_type: &str, name: &str) -> String {
    format!("{c_type}{}{name}", if c_type.ends_with('*') { "" } else { " " })
}

impl Signature {
    /// Parses the likes of `void *(size_t size, long hints)`.
    pub fn parse(text: &str) -> Option<Self> {
        let (returns, list) = text.strip_suffix(')')?.split_once('(')?;
        let parameter = |text: &str| {
            let (c_type, name) = text.split_at(text.rfind([' ', '*'])? + 1);
            Some(Parameter { c_type: c_type.trim().to_owned(), name: name.to_owned() })
        };
        let parameters = list.split(", ").filter(|text| !["", "..."].contains(text)).map(parameter);
        Some(Self {
            returns: returns.trim().to_owned(),
            parameters: parameters.collect::<Option<_>>()?,
            variadic: list.ends_with("..."),
        })
    }

    /// The C declarator of a function with this signature.
    pub fn declare(&self, name: &str) -> String {
        let named =
            self.parameters.iter().map(|parameter| declare(&parameter.c_type, parameter.c_name()));
        let list =
            named.chain(self.variadic.then(|| "...".to_owned())).collect::<Vec<_>>().join(", ");
        format!(
            "{}({})",
            declare(&self.returns, name),
            if list.is_empty() { "void" } else { &list }
        )
    }

    /// A C statement that hands the parameters on to `callee`, and returns its result.
    pub fn forward_to(&self, callee: &str) -> String {
        let arguments: Vec<_> = self.parameters.iter().map(Parameter::c_name).collect();
        format!(
            "{}{callee}({});",
            if self.returns == "void" { "" } else { "return " },
            arguments.join(", ")
        )
    }
}
