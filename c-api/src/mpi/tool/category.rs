//! Three categories, each a run of variables.

use super::{Outcome, Text, control, find, indexed, offer, offer_text, performance};
use farside_compat::abi;
use farside_runtime::observe::Counter;
use std::ops::Range;

const ALL: [[&str; 2]; 3] = [
    ["settings", "The environment variables that Farside reads."],
    ["counters", "What this process has moved, matched and waited for."],
    ["calls", "How often this process has called each routine."],
];

/// The number of categories.
pub const COUNT: usize = ALL.len();

/// What a category can hold.
#[derive(Clone, Copy)]
pub enum Member {
    /// Control variables.
    Control,
    /// Performance variables.
    Performance,
    /// Categories or events, of which none holds any.
    Other,
}

fn members(index: i32, member: Member) -> Outcome<Range<usize>> {
    Ok(match (indexed(&ALL, index)?[0], member) {
        ("settings", Member::Control) => 0..control::COUNT,
        ("counters", Member::Performance) => 0..Counter::ALL.len(),
        ("calls", Member::Performance) => Counter::ALL.len()..performance::ALL.len(),
        _ => 0..0,
    })
}

/// `MPI_T_category_get_index`.
pub unsafe fn index(name: *const u8, index: *mut i32) -> Outcome {
    // SAFETY: the crate's contract.
    unsafe { find(&ALL, name, index, |[own, _], name| *own == name) }
}

/// `MPI_T_category_get_info`, which gives texts, and `MPI_T_category_get_num_events`.
pub unsafe fn info(index: i32, texts: &[Text], counts: &[(Member, *mut i32)]) -> Outcome {
    // SAFETY: the crate's contract.
    unsafe {
        texts.iter().zip(indexed(&ALL, index)?).for_each(|(&place, text)| offer_text(place, text));
        for &(member, count) in counts {
            offer(count, members(index, member)?.len() as i32);
        }
    }
    Ok(())
}

/// Stores up to `len` indices of a category's members.
pub unsafe fn list(index: i32, member: Member, len: i32, indices: *mut i32) -> Outcome {
    let members = members(index, member)?;
    let members = members.take(usize::try_from(len).map_err(|_| abi::T_ERR_INVALID)?);
    if members.len() > 0 && indices.is_null() {
        return Err(abi::T_ERR_INVALID);
    }
    // SAFETY: the crate's contract, by which the array has `len` entries.
    members.enumerate().for_each(|(at, member)| unsafe { indices.add(at).write(member as i32) });
    Ok(())
}
