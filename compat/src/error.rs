//! Errors, their classes and their codes.
//!
//! The code that a call returns is its class plus a serial number, under which the full message is
//! kept for `MPI_Error_string` until many later errors have pushed it out.

use crate::abi::{self, CLASSES, ERR_LASTCODE};
use crate::errhandler::Culprit;
use farside_runtime::ErrorKind;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

/// The result of an MPI call.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A failure and its cause. It is one word, so that a `Result` stays in a register.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    /// A class, or a code that a callback returned.
    code: i32,
    message: String,
    culprit: Option<Culprit>,
}

/// Makes an [`Error`] from the name of its class and a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::abi::$class, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error!($($error)+));
        }
    };
}

impl Error {
    /// An error whose `message` names the cause and the offending value.
    #[cold]
    #[inline(never)]
    pub fn new(code: i32, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new(Details { code, message: message.to_string(), culprit: None }))
    }

    /// Passes on what the program's `callback` returned.
    pub fn check(code: i32, callback: &str) -> Result {
        if code == abi::SUCCESS {
            return Ok(());
        }
        let known = if class_of(code).is_ok() { code } else { abi::ERR_OTHER };
        Err(Self::new(known, format_args!("the program's {callback} function returned {code}")))
    }

    /// The same error, to be raised on `culprit` and not on an argument of the call.
    #[cold]
    #[must_use]
    pub fn blame(mut self, culprit: Option<Culprit>) -> Self {
        self.0.culprit = self.0.culprit.take().or(culprit);
        self
    }

    /// The object that it is to be raised on, if it names one.
    pub fn culprit(&self) -> Option<Culprit> {
        self.0.culprit.clone()
    }

    /// Its class.
    pub fn class(&self) -> i32 {
        class_of(self.0.code).unwrap_or(abi::ERR_UNKNOWN)
    }

    /// A code for the program, which remembers the message.
    pub fn code(&self, routine: &str) -> i32 {
        // A callback's own code stays as it is. So does the one class that the standard lets
        // programs compare with `==`.
        if self.0.code >= SERIAL || self.0.code == abi::ERR_IN_STATUS {
            return self.0.code;
        }
        let mut recent = RECENT.lock().unwrap();
        let serial =
            recent.back().map_or(0, |(code, _)| code / SERIAL) % (ERR_LASTCODE / SERIAL - 1);
        let code = (serial + 1) * SERIAL + self.0.code;
        if recent.len() == REMEMBERED {
            recent.pop_front();
        }
        recent.push_back((code, format!("{routine}: {self}")));
        code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match predefined(self.class()) {
            Some((name, ..)) => write!(f, "{} (MPI_{name})", self.0.message),
            None => write!(f, "{} (error code {})", self.0.message, self.0.code),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<farside_runtime::Error> for Error {
    #[cold]
    fn from(error: farside_runtime::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::InvalidPe => abi::ERR_RANK,
            ErrorKind::InvalidArgument => abi::ERR_ARG,
            ErrorKind::Mismatch => abi::ERR_NOT_SAME,
            ErrorKind::OutOfMemory => abi::ERR_NO_MEM,
            _ => abi::ERR_OTHER,
        };
        Self::new(class, format_args!("{error}"))
    }
}

/// What a serial number is multiplied by in a code.
const SERIAL: i32 = 128;
/// How many of the latest codes keep their messages.
const REMEMBERED: usize = 256;
static RECENT: Mutex<VecDeque<(i32, String)>> = Mutex::new(VecDeque::new());

/// The program's own classes and codes, each with its class and its string.
static ADDED: Mutex<BTreeMap<i32, (i32, Vec<u8>)>> = Mutex::new(BTreeMap::new());
/// The value of `MPI_LASTUSEDCODE`.
pub(crate) static LAST_USED: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

fn predefined(class: i32) -> Option<&'static (&'static str, i32, &'static str)> {
    CLASSES.iter().find(|entry| entry.1 == class)
}

/// `MPI_Error_class`.
pub fn class_of(code: i32) -> Result<i32> {
    let class = match code {
        abi::SUCCESS | ERR_LASTCODE => Some(code),
        ..ERR_LASTCODE => {
            predefined(code % SERIAL).map(|entry| entry.1).filter(|&class| class != 0)
        }
        _ => ADDED.lock().unwrap().get(&code).map(|entry| entry.0),
    };
    class.ok_or_else(|| error!(ERR_ARG, "{code} is not an error code"))
}

/// `MPI_Error_string`.
pub fn describe(code: i32) -> Result<Vec<u8>> {
    let class = class_of(code)?;
    if let Some((_, text)) = ADDED.lock().unwrap().get(&code) {
        return Ok(text.clone());
    }
    let recent = RECENT.lock().unwrap().iter().find(|entry| entry.0 == code).cloned();
    let general = || match predefined(class) {
        Some((name, _, meaning)) => format!("{meaning} (MPI_{name})"),
        None => "the last predefined code (MPI_ERR_LASTCODE)".to_owned(),
    };
    Ok(recent.map_or_else(general, |entry| entry.1).into_bytes())
}

/// Adds a code of `class`, or a class.
pub fn add(class: Option<i32>) -> Result<i32> {
    if let Some(class) = class {
        ensure!(class_of(class)? == class, ERR_ARG, "{class} is a code and not a class");
    }
    let mut added = ADDED.lock().unwrap();
    let code = LAST_USED.load(Ordering::Relaxed) + 1;
    added.insert(code, (class.unwrap_or(code), Vec::new()));
    LAST_USED.store(code, Ordering::Relaxed);
    Ok(code)
}

fn not_added(code: i32) -> Error {
    error!(ERR_ARG, "{code} is not a class or code that the program added")
}

/// Sets the string of an added class or code. An empty one removes it.
pub fn set_string(code: i32, text: &[u8]) -> Result {
    let (len, most) = (text.len(), abi::MAX_ERROR_STRING as usize - 1);
    ensure!(len <= most, ERR_ARG, "the string has {len} characters, and at most {most} fit");
    ADDED.lock().unwrap().get_mut(&code).ok_or_else(|| not_added(code))?.1 = text.to_vec();
    Ok(())
}

/// Removes an added class or code, which nothing refers to any more.
pub fn remove(code: i32, is_class: bool) -> Result {
    let mut added = ADDED.lock().unwrap();
    let entry = added.get(&code).filter(|entry| (entry.0 == code) == is_class);
    ensure!(
        entry.ok_or_else(|| not_added(code))?.1.is_empty(),
        ERR_ARG,
        "{code} still has a string"
    );
    let used = added.iter().any(|(&other, entry)| other != code && entry.0 == code);
    ensure!(!used, ERR_ARG, "class {code} still has codes");
    added.remove(&code);
    LAST_USED.store(added.keys().next_back().map_or(ERR_LASTCODE, |&last| last), Ordering::Relaxed);
    Ok(())
}

/// A count or length as an index. It must not be negative.
#[inline(always)]
pub fn count(value: i64, what: &str) -> Result<usize> {
    #[cold]
    fn negative(value: i64, what: &str) -> Error {
        error!(ERR_COUNT, "{what} {value} is negative")
    }
    usize::try_from(value).map_err(|_| negative(value, what))
}
