//! A plan as bytes, for a target that is to apply it.
//!
//! Each node is three words: its offset, its number of copies or parts, and a third that is a
//! block's length or a repetition's stride. Its children follow. The count is 0 for a block and
//! negative for a sequence.

use super::{CopyPlan, Shape};

type Node = [i64; 3];

impl CopyPlan {
    /// Plans nested deeper than this are refused by [`decode`](Self::decode).
    const DEEPEST: usize = 1024;

    /// Appends the plan to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (count, third) = match &self.shape {
            Shape::Block => (0, self.size as i64),
            Shape::Repeat { stride, inner } => ((self.size / inner.size) as i64, *stride as i64),
            Shape::Sequence(parts) => (-(parts.len() as i64), 0),
        };
        out.extend_from_slice(bytemuck::bytes_of::<Node>(&[self.offset as i64, count, third]));
        match &self.shape {
            Shape::Block => {}
            Shape::Repeat { inner, .. } => inner.encode(out),
            Shape::Sequence(parts) => parts.iter().for_each(|(_, part)| part.encode(out)),
        }
    }

    /// Takes a plan from the front of `bytes`, unless they are damaged.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Self::decode_within(bytes, Self::DEEPEST)
    }

    fn decode_within(bytes: &mut &[u8], depth: usize) -> Option<Self> {
        let node = bytes.split_off(..size_of::<Node>())?;
        let [offset, count, third]: Node = bytemuck::pod_read_unaligned(node);
        let mut child = || Self::decode_within(bytes, depth.checked_sub(1)?);
        let plan = match count {
            0 => Self::block(third.try_into().ok()?),
            1.. => {
                let inner = child()?;
                (inner.size as i64).checked_mul(count)?;
                inner.repeated(count as usize, third as isize)
            }
            ..0 => {
                let parts: Vec<_> = (count..0).map(|_| child()).collect::<Option<_>>()?;
                parts.iter().try_fold(0_i64, |size, part| size.checked_add(part.size as i64))?;
                Self::sequence(parts)
            }
        };
        Some(plan.shifted(offset as isize))
    }
}
