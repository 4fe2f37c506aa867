//! Remembers which handles the program holds while checks are on, to list those that it leaks.

use super::symbols::Stack;
use super::{checking, lock};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Of each kind, so many are alive with the call that made them, which takes microseconds to find.
const TRACED: usize = 16;

type Kind = BTreeMap<usize, Option<Stack>>;

static LIVE: Mutex<BTreeMap<&'static str, Kind>> = Mutex::new(BTreeMap::new());

/// The program has got a handle that it should free. `kind` is a plural, such as `"teams"`.
#[inline(always)]
pub fn created(kind: &'static str, handle: usize) {
    #[cold]
    fn remember(kind: &'static str, handle: usize) {
        let mut live = lock(&LIVE);
        let handles = live.entry(kind).or_default();
        handles.insert(handle, (handles.len() < TRACED).then(Stack::capture));
    }
    if checking() {
        remember(kind, handle);
    }
}

/// The program has freed a handle.
#[inline(always)]
pub fn destroyed(kind: &'static str, handle: usize) {
    #[cold]
    fn forget(kind: &'static str, handle: usize) {
        lock(&LIVE).get_mut(kind).map(|handles| handles.remove(&handle));
    }
    if checking() {
        forget(kind, handle);
    }
}

/// One line for each kind of which some are left. They are then forgotten.
pub(super) fn leaks() -> String {
    let live = std::mem::take(&mut *lock(&LIVE));
    let line = |(kind, handles): (&str, Kind)| {
        let mut places: Vec<_> = handles.values().flatten().filter_map(Stack::caller).collect();
        places.sort();
        places.dedup();
        let lead = if places.is_empty() { "" } else { ", made at " };
        format!("{kind} never freed: {}{lead}{}\n", handles.len(), places.join(", "))
    };
    live.into_iter().filter(|(_, handles)| !handles.is_empty()).map(line).collect()
}
