//! The info keys that the standard defines for windows.
//!
//! A window keeps them to report them. It needs none to be fast, and gives the full guarantees
//! whatever they waive.

use farside_compat::{Info, Result, memory};

const ALL_ORDERS: &str = "rar,raw,war,waw";

/// Each key, its default, and whether it can still be set once the window exists.
const KEYS: [(&str, &str, bool); 8] = [
    ("no_locks", "false", true),
    ("accumulate_ordering", ALL_ORDERS, true),
    ("accumulate_ops", "same_op_no_op", true),
    ("mpi_accumulate_granularity", "0", true),
    ("same_size", "false", false),
    ("same_disp_unit", "false", false),
    ("alloc_shared_noncontig", "false", false),
    ("mpi_memory_alloc_kinds", memory::KINDS, false),
];

/// The values that are not the defaults.
#[derive(Default)]
pub struct Hints([Option<String>; KEYS.len()]);

/// The value in its usual form, unless it has no meaning for `key`.
fn understand(key: &str, value: String) -> Option<String> {
    let valid = match key {
        "accumulate_ordering" if value != "none" => {
            let asked: Vec<_> = value.split(',').map(str::trim).collect();
            let known: Vec<_> =
                ALL_ORDERS.split(',').filter(|order| asked.contains(order)).collect();
            return asked.iter().all(|order| known.contains(order)).then(|| known.join(","));
        }
        "accumulate_ordering" => true,
        "accumulate_ops" => matches!(&*value, "same_op" | "same_op_no_op"),
        "mpi_accumulate_granularity" => value.parse::<usize>().is_ok(),
        "mpi_memory_alloc_kinds" => false,
        _ => matches!(&*value, "true" | "false"),
    };
    valid.then_some(value)
}

impl Hints {
    /// Takes what it understands of `info`.
    pub fn set(&mut self, info: Option<&Info>, creating: bool) {
        for (slot, (key, _, changeable)) in self.0.iter_mut().zip(KEYS) {
            let value = info.filter(|_| creating || changeable).and_then(|info| info.hint(key));
            *slot = value.and_then(|value| understand(key, value)).or(slot.take());
        }
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .zip(KEYS)
            .map(|(value, (key, default, _))| (key, value.as_deref().unwrap_or(default)))
    }

    pub fn allow_gaps(&self) -> bool {
        self.pairs().any(|pair| pair == ("alloc_shared_noncontig", "true"))
    }

    pub fn report(&self) -> Result<Info> {
        let info = Info::default();
        self.pairs().try_for_each(|(key, value)| info.set(key.as_bytes(), value.as_bytes()))?;
        Ok(info)
    }
}
