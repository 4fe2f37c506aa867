//! Holds plans against plain lists of byte offsets.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn offsets(plan: &CopyPlan, bytes: Range<usize>) -> Vec<isize> {
    let mut all = Vec::new();
    plan.for_each_run(bytes, |run| {
        let starts = (0..run.count as isize).map(|i| run.offset + i * run.stride);
        all.extend(starts.flat_map(|start| start..start + run.block as isize));
    });
    all
}

fn plans() -> impl Strategy<Value = (CopyPlan, Vec<isize>)> {
    let block = (0..5_usize).prop_map(|len| (CopyPlan::block(len), (0..len as isize).collect()));
    block.prop_recursive(4, 32, 4, |inner| {
        let shift = |model: &Vec<isize>, by| model.iter().map(|at| at + by).collect::<Vec<_>>();
        let repeated = (inner.clone(), 0..4_isize, -4..9_isize).prop_map(
            move |((plan, model), count, stride)| {
                let model = (0..count).flat_map(|i| shift(&model, i * stride)).collect();
                (plan.repeated(count as usize, stride), model)
            },
        );
        let sequence = prop::collection::vec((inner, -4..9_isize), 0..4).prop_map(move |parts| {
            let model = parts.iter().flat_map(|((_, model), by)| shift(model, *by)).collect();
            (CopyPlan::sequence(parts.into_iter().map(|((plan, _), by)| plan.shifted(by))), model)
        });
        prop_oneof![repeated, sequence]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 3000, ..Default::default() })]

    #[test]
    fn any_stretch_visits_the_bytes_of_the_model((plan, model) in plans(), cuts: [usize; 2]) {
        let [a, b] = cuts.map(|cut| cut % (model.len() + 1));
        prop_assert_eq!(plan.size(), model.len());
        prop_assert_eq!(offsets(&plan, a.min(b)..a.max(b)), &model[a.min(b)..a.max(b)]);
        let bounds = model.iter().min().zip(model.iter().max());
        prop_assert_eq!(plan.bounds(), Some(bounds.map_or(0..0, |(low, high)| *low..high + 1)));
    }

    #[test]
    fn a_plan_survives_the_wire_and_damage_is_no_panic((plan, model) in plans(), at: usize, byte: u8) {
        let mut wire = Vec::new();
        plan.encode(&mut wire);
        let decoded = CopyPlan::decode(&mut &wire[..]).unwrap();
        prop_assert_eq!(offsets(&decoded, 0..decoded.size()), model);
        let at = at % wire.len();
        prop_assert_eq!(CopyPlan::decode(&mut &wire[..at]), None);
        wire[at] = byte;
        CopyPlan::decode(&mut &wire[..]).map(|plan| plan.bounds());
    }
}

#[test]
fn evenly_spaced_blocks_take_two_nodes() {
    let mut wire = Vec::new();
    CopyPlan::sequence((0..10_000).map(|i| CopyPlan::block(8).shifted(i * 24))).encode(&mut wire);
    assert_eq!(wire.len(), 48);
}
