//! An ordered set of PEs.

use std::sync::Arc;

/// The PEs of a group, by rank.
#[derive(Clone, Debug)]
pub struct Members {
    len: usize,
    /// Rank `r` is at position `first + r * stride`.
    first: usize,
    stride: isize,
    /// The PE at each position. Without it, a position is a PE.
    list: Option<Arc<[usize]>>,
}

impl Members {
    /// PEs 0 to `len - 1`.
    pub const fn all(len: usize) -> Self {
        Self { len, first: 0, stride: 1, list: None }
    }

    /// These PEs, which are distinct, in this order.
    pub fn listed(pes: &[usize]) -> Self {
        let first = pes.first().copied().unwrap_or(0);
        let stride = pes.get(1).map_or(1, |second| second.wrapping_sub(first) as isize);
        let regular = Self { len: pes.len(), first, stride, list: None };
        if regular.iter().eq(pes.iter().copied()) {
            return regular;
        }
        Self { list: Some(pes.into()), ..Self::all(pes.len()) }
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn position(&self, rank: usize) -> usize {
        self.first.wrapping_add(rank.wrapping_mul(self.stride as usize))
    }

    /// The PE of `rank`, if there is such a rank.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<usize> {
        let position = (rank < self.len).then(|| self.position(rank))?;
        self.list.as_ref().map_or(Some(position), |list| list.get(position).copied())
    }

    /// The PE of `rank`, which must exist.
    #[inline]
    pub fn pe(&self, rank: usize) -> usize {
        self.get(rank).expect("the rank is in range")
    }

    /// The PEs in the order of their ranks.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len).map(|rank| self.pe(rank))
    }

    /// The rank of `pe`, if it is a member.
    pub fn rank_of(&self, pe: usize) -> Option<usize> {
        let position =
            self.list.as_ref().map_or(Some(pe), |list| list.iter().position(|&p| p == pe))?;
        let rank = (position.wrapping_sub(self.first) as isize).checked_div(self.stride)? as usize;
        (rank < self.len && self.position(rank) == position).then_some(rank)
    }

    /// The `len` members from rank `first` on, `stride` apart, if they all exist and are distinct.
    pub fn subset(&self, first: usize, stride: isize, len: usize) -> Option<Self> {
        let stride = if len == 1 { 1 } else { stride };
        let last = first
            .checked_add_signed(isize::try_from(len.checked_sub(1)?).ok()?.checked_mul(stride)?)?;
        (stride != 0 && first < self.len && last < self.len).then(|| Self {
            len,
            first: self.position(first),
            stride: self.stride * stride,
            list: self.list.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 2000, ..Default::default() })]

        #[test]
        fn nested_subsets_agree_with_plain_lists(
            shuffled in Just((0..40).collect::<Vec<usize>>()).prop_shuffle(),
            regular: bool,
            splits in prop::collection::vec((0..42_usize, -5..6_isize, 0..12_usize), 1..6),
        ) {
            let mut model = if regular { (0..40).collect() } else { shuffled };
            let mut members = Members::listed(&model);
            for (first, stride, len) in splits {
                let ranks = (0..len as isize).map(|i| (first as isize + i * stride) as usize);
                let expected: Option<Vec<_>> = ranks.map(|rank| model.get(rank).copied()).collect();
                let expected = expected.filter(|_| len == 1 || len > 1 && stride != 0);
                let subset = members.subset(first, stride, len);
                prop_assert_eq!(subset.as_ref().map(|subset| subset.iter().collect()), expected.clone());
                (members, model) = subset.zip(expected).unwrap_or((members, model));
                for pe in (0..45).chain([usize::MAX, 1 << 63]) {
                    prop_assert_eq!(members.rank_of(pe), model.iter().position(|&member| member == pe));
                    prop_assert_eq!(members.get(pe), model.get(pe).copied());
                }
            }
        }
    }
}
