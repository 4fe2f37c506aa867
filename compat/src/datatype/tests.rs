//! Holds nested datatypes against the standard's definition, a list of every element's place.

use super::{Buffer, Datatype, Representation, Width::Narrow};
use crate::{Object, Ref, abi};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Recipe {
    Basic(i32),
    Vector([i64; 3], bool, Box<Recipe>),
    Indexed(Vec<(i64, i64)>, Box<Recipe>),
    Struct(Vec<(i64, i64, Recipe)>),
    Resized(i64, i64, Box<Recipe>),
    /// Each dimension's margin before, length and margin after.
    Subarray([[i64; 3]; 2], Box<Recipe>),
    /// A cyclic array's size, block length, ranks and rank.
    Cyclic([i64; 4], Box<Recipe>),
}

/// The place and size of each element, and the bounds if they were set.
#[derive(Default)]
struct Model {
    elements: Vec<(i64, i64)>,
    marks: Option<(i64, i64)>,
    bounds: Option<(i64, i64)>,
}

fn widen(all: &mut Option<(i64, i64)>, one: Option<(i64, i64)>, by: i64) {
    if let Some((low, high)) = one.map(|(low, high)| (low + by, high + by)) {
        *all = Some(all.map_or((low, high), |all| (all.0.min(low), all.1.max(high))));
    }
}

impl Model {
    fn bounds(&self) -> (i64, i64) {
        self.marks.or(self.bounds).unwrap_or_default()
    }

    fn extent(&self) -> i64 {
        self.bounds().1 - self.bounds().0
    }

    fn add(&mut self, old: &Self, at: i64, length: i64) {
        for at in (0..length).map(|i| at + i * old.extent()) {
            self.elements.extend(old.elements.iter().map(|&(place, size)| (place + at, size)));
            widen(&mut self.marks, old.marks, at);
            widen(&mut self.bounds, old.bounds, at);
        }
    }
}

fn make(recipe: &Recipe) -> (Ref<Datatype>, Model) {
    let mut model = Model::default();
    let made = match recipe {
        &Recipe::Basic(handle) => {
            let size = abi::size_of_basic(handle) as i64;
            (model.elements, model.bounds) = (vec![(0, size)], Some((0, size)));
            Ok(Object::<Datatype>::named(handle).share())
        }
        &Recipe::Vector(shape @ [count, length, stride], in_bytes, ref old) => {
            let (old, part) = make(old);
            let stride = if in_bytes { stride } else { stride * part.extent() };
            (0..count).for_each(|i| model.add(&part, i * stride, length));
            Datatype::vector(Narrow, shape, in_bytes, &old)
        }
        Recipe::Indexed(blocks, old) => {
            let (old, part) = make(old);
            blocks.iter().for_each(|&(length, at)| model.add(&part, at * part.extent(), length));
            let (lengths, places): (Vec<_>, Vec<_>) = blocks.iter().copied().unzip();
            Datatype::indexed((abi::COMBINER_INDEXED, Narrow), &lengths, &places, &[&old])
        }
        Recipe::Struct(fields) => {
            let olds: Vec<_> = fields.iter().map(|field| make(&field.2)).collect();
            fields.iter().zip(&olds).for_each(|(field, old)| model.add(&old.1, field.1, field.0));
            let align = model.elements.iter().map(|element| element.1).max().unwrap_or(1);
            model.bounds =
                model.bounds.map(|(low, high)| (low, high + (low - high).rem_euclid(align)));
            let (lengths, places): (Vec<_>, Vec<_>) =
                fields.iter().map(|field| (field.0, field.1)).unzip();
            let olds: Vec<_> = olds.iter().map(|old| &*old.0).collect();
            Datatype::indexed((abi::COMBINER_STRUCT, Narrow), &lengths, &places, &olds)
        }
        &Recipe::Resized(lower, extent, ref old) => {
            let (old, part) = make(old);
            model = Model { marks: Some((lower, lower + extent)), ..part };
            Datatype::resized(Narrow, &old, lower, extent)
        }
        Recipe::Subarray(dimensions, old) => {
            let ((old, part), sizes) = (make(old), dimensions.map(|each| each.iter().sum()));
            let [starts, lengths] = [0, 1].map(|i| dimensions.map(|each| each[i]));
            for row in starts[0]..starts[0] + lengths[0] {
                model.add(&part, (row * sizes[1] + starts[1]) * part.extent(), lengths[1]);
            }
            model.marks = Some((0, sizes[0] * sizes[1] * part.extent()));
            Datatype::subarray(Narrow, [&sizes, &lengths, &starts], abi::ORDER_C, &old)
        }
        &Recipe::Cyclic([size, length, ranks, rank], ref old) => {
            let ((old, part), rank) = (make(old), rank % ranks);
            let own = (0..size).filter(|i| i / length % ranks == rank);
            own.for_each(|i| model.add(&part, i * part.extent(), 1));
            model.marks = Some((0, size * part.extent()));
            let arrays: [&[i32]; 3] =
                [&[abi::DISTRIBUTE_CYCLIC], &[length as i32], &[ranks as i32]];
            Datatype::darray(
                Narrow,
                [ranks as i32, rank as i32, abi::ORDER_C],
                &[size],
                arrays,
                &old,
            )
        }
    };
    (made.unwrap(), model)
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let basic = prop::sample::select(vec![abi::CHAR, abi::SHORT, abi::INT, abi::DOUBLE]);
    basic.prop_map(Recipe::Basic).prop_recursive(3, 16, 3, |inner| {
        let (old, list) = (inner.clone().prop_map(Box::new), prop::collection::vec);
        let margins = || [0..3_i64, 1..3, 0..2];
        prop_oneof![
            ([0..4_i64, 0..3, -9..9], any::<bool>(), old.clone())
                .prop_map(|(a, b, c)| Recipe::Vector(a, b, c)),
            (list((0..3_i64, -5..9_i64), 0..4), old.clone())
                .prop_map(|(a, b)| Recipe::Indexed(a, b)),
            prop::collection::vec((0..3_i64, -20..40_i64, inner), 0..4).prop_map(Recipe::Struct),
            (-8..8_i64, -8..24_i64, old.clone()).prop_map(|(a, b, c)| Recipe::Resized(a, b, c)),
            ([margins(), margins()], old.clone()).prop_map(|(a, b)| Recipe::Subarray(a, b)),
            ([1..9_i64, 1..4, 1..4, 0..3], old).prop_map(|(a, b)| Recipe::Cyclic(a, b)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 3000, ..Default::default() })]

    #[test]
    fn bounds_counts_and_packing_follow_the_type_map(recipe in recipes(), count in 0..3_i64, cut: usize) {
        let (datatype, one) = make(&recipe);
        let bounds = datatype.bounds();
        prop_assert_eq!((bounds.start as i64, bounds.end as i64), one.bounds());
        let mut data = None;
        one.elements.iter().for_each(|&(at, size)| widen(&mut data, Some((0, size)), at));
        let bounds = datatype.true_bounds();
        prop_assert_eq!((bounds.start as i64, bounds.end as i64), data.unwrap_or_default());
        let mut all = Model::default();
        all.add(&one, 0, count);
        let cut = cut % (all.elements.len() + 1);
        let bytes: i64 = all.elements[..cut].iter().map(|element| element.1).sum();
        prop_assert_eq!(datatype.elements_in(bytes as usize), cut as i64);
        prop_assert_eq!(datatype.bytes_in(cut as i64).unwrap(), bytes as usize);

        let reach = all.elements.iter().map(|element| element.0.abs() + 8).max().unwrap_or(1);
        let memory: Vec<u8> = (0..2 * reach).map(|i| (i % 251) as u8).collect();
        let buffer = Buffer::new(memory.as_ptr().wrapping_add(reach as usize).cast(), count, datatype.handle());
        datatype.commit();
        for representation in [Representation::Native, Representation::External32] {
            let element = |&(at, size): &(i64, i64)| {
                let mut bytes = memory[(reach + at) as usize..][..size as usize].to_vec();
                (representation == Representation::External32).then(|| bytes.reverse());
                bytes
            };
            let expected: Vec<u8> = all.elements.iter().flat_map(element).collect();
            let (mut packed, len) = (vec![0; expected.len()], expected.len() as i64);
            // SAFETY: the memory reaches every element.
            let end = unsafe { representation.transfer(true, buffer, packed.as_mut_ptr(), len, 0) };
            prop_assert_eq!((end.unwrap(), &packed), (len, &expected));

            let (mut unpacked, mut expected) = (vec![255; memory.len()], vec![255; memory.len()]);
            for &(at, size) in &all.elements {
                let bytes = (reach + at) as usize..(reach + at + size) as usize;
                expected[bytes.clone()].copy_from_slice(&memory[bytes]);
            }
            let blank = buffer.at(unpacked.as_mut_ptr().wrapping_add(reach as usize).cast());
            // SAFETY: as above.
            let end = unsafe { representation.transfer(false, blank, packed.as_mut_ptr(), len, 0) };
            prop_assert_eq!((end.unwrap(), unpacked), (len, expected));
        }
    }
}
