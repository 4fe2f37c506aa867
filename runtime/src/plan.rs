//! What all PEs agree on at init.
//!
//! Each PE publishes a [`Card`] through the launcher. PE 0 reads them all and publishes the
//! [`Plan`], so the exchange grows with the number of PEs and not with its square.

use crate::memory::{HUGE_PAGE, globals};
use crate::settings::{Bytes, Settings};
use crate::{Result, ensure, error, host};
use bytemuck::{Pod, Zeroable};
use farside_bootstrap::Launcher;
use farside_transports::shm::MemoryFile;
use std::collections::HashMap;

/// What one PE knows about itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    host: u64,
    machine: u64,
    executable: u64,
    globals_len: usize,
    adopted: usize,
    memory: usize,
    address_space: usize,
    max_file: usize,
    /// The values of [`SHARED_SETTINGS`].
    settings: [usize; 4],
    cores: [u64; 16],
}

/// The settings that must be the same on all PEs.
const SHARED_SETTINGS: [&str; 4] =
    ["SHMEM_SYMMETRIC_SIZE", "FARSIDE_PES_PER_NODE", "FARSIDE_TRANSPORT", "FARSIDE_ATOMICS"];

impl Card {
    fn own(settings: &Settings, pes: usize) -> Self {
        let (memory, globals_len) =
            (host::spare_memory(), globals().map_or(0, |globals| globals.span().len()));
        let largest_segment = globals_len + 2 * memory + 8 * HUGE_PAGE;
        Self {
            host: host::host_id(),
            machine: host::machine_id(),
            executable: crate::memory::image::identity(),
            globals_len,
            adopted: globals().is_some_and(|globals| globals.file().is_some()).into(),
            memory,
            address_space: host::spare_address_space(largest_segment.saturating_mul(pes)),
            max_file: MemoryFile::max_len(),
            settings: [
                settings.symmetric_size,
                settings.pes_per_node.unwrap_or(usize::MAX),
                settings.transport as usize,
                settings.atomics as usize,
            ],
            cores: host::cores(),
        }
    }
}

/// Where the parts of a segment start. The globals are at 0. All are multiples of a huge page.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The [`Control`](crate::memory::Control) block.
    pub control: usize,
    /// The pool.
    pub pool: usize,
    /// The symmetric heap.
    pub heap: usize,
    /// The end of the segment.
    pub end: usize,
}

impl Layout {
    /// The most that a PE's symmetric heap can hold.
    pub fn heap_limit(&self) -> usize {
        self.end - self.heap
    }
}

/// The part of a plan that has a fixed size.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Terms {
    layout: Layout,
    /// A name that may be seen, then a secret.
    random: [[u8; 16]; 2],
    memory_per_pe: usize,
    globals_mapped: usize,
    /// A PE whose executable is not PE 0's, or 0.
    odd_executable: usize,
}

/// Consecutive PEs of one node.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first_pe: u32,
    node: u32,
    /// Whether its machine has more PEs than they have cores.
    crowded: u32,
}

/// The shape of the job. It is the same on every PE.
#[derive(Debug)]
pub struct Plan {
    terms: Terms,
    runs: Vec<Run>,
}

impl Plan {
    /// Collective. `generation` counts the earlier inits of this process.
    pub(crate) fn agree(launcher: &Launcher, generation: u64, settings: &Settings) -> Result<Self> {
        let [card_key, plan_key] = ["card", "plan"].map(|key| format!("{key}-{generation}"));
        launcher.put(&card_key, bytemuck::bytes_of(&Card::own(settings, launcher.size())))?;
        launcher.barrier()?;
        if launcher.rank() == 0 {
            let cards = (0..launcher.size()).map(|pe| {
                bytemuck::try_pod_read_unaligned(&launcher.get(pe, &card_key)?).map_err(|_| {
                    error!(Mismatch, "PE {pe} uses another version of Farside than PE 0")
                })
            });
            let plan = cards.collect::<Result<Vec<_>>>().and_then(|cards| Self::make(&cards));
            let message = match plan {
                Ok(plan) => {
                    [&[0], bytemuck::bytes_of(&plan.terms), bytemuck::cast_slice(&plan.runs)]
                        .concat()
                }
                Err(refusal) => format!("!{refusal}").into_bytes(),
            };
            launcher.put(&plan_key, &message)?;
        }
        launcher.barrier()?;
        let message = launcher.get(0, &plan_key)?;
        let body = &message[1..];
        ensure!(message[0] == 0, Setting, "{}", String::from_utf8_lossy(body));
        let (terms, runs) = body.split_at(size_of::<Terms>());
        let runs = runs.chunks_exact(size_of::<Run>()).map(bytemuck::pod_read_unaligned).collect();
        Ok(Self { terms: bytemuck::pod_read_unaligned(terms), runs })
    }

    fn make(cards: &[Card]) -> Result<Self> {
        let first = &cards[0];
        for (index, name) in SHARED_SETTINGS.iter().enumerate() {
            if let Some(pe) =
                cards.iter().position(|card| card.settings[index] != first.settings[index])
            {
                return Err(error!(Setting, "{name} differs between PE 0 and PE {pe}"));
            }
        }
        let [least_heap, pes_per_node, ..] = first.settings;

        let (mut host_pes, mut machines, mut nodes) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        for card in cards {
            let (pes, cores) = machines.entry(card.machine).or_insert((0_u32, [0_u64; 16]));
            *pes += 1;
            cores.iter_mut().zip(card.cores).for_each(|(all, own)| *all |= own);
        }
        let mut runs: Vec<Run> = Vec::new();
        for (pe, card) in cards.iter().enumerate() {
            let earlier = host_pes.entry(card.host).or_insert(0_usize);
            let next_node = nodes.len() as u32;
            let node = *nodes.entry((card.host, *earlier / pes_per_node)).or_insert(next_node);
            *earlier += 1;
            if runs.last().is_none_or(|run| run.node != node) {
                let (pes, cores) = machines[&card.machine];
                let crowded = pes > cores.iter().map(|bits| bits.count_ones()).sum();
                runs.push(Run { first_pe: pe as u32, node, crowded: crowded.into() });
            }
        }

        let least = |share: &dyn Fn(&Card, usize) -> usize| {
            cards.iter().map(|card| share(card, host_pes[&card.host])).min().unwrap_or(0)
        };
        let odd_executable = cards.iter().position(|card| card.executable != first.executable);
        let globals_mapped = odd_executable.is_none() && cards.iter().all(|card| card.adopted != 0);
        let memory_per_pe = least(&|card, pes| card.memory / pes);
        let room = Room {
            globals: cards.iter().map(|card| card.globals_len).max().unwrap_or(0),
            memory_per_pe,
            memory_per_host: least(&|card, _| card.memory),
            addresses: least(&|card, pes| {
                card.max_file.min(card.address_space / pes.min(pes_per_node))
            }),
        };
        let mut random = [[0; 16]; 2];
        rustix::rand::getrandom(random.as_flattened_mut(), rustix::rand::GetRandomFlags::empty())
            .map_err(|cause| error!(System, "cannot get random bytes: {cause}"))?;
        let terms = Terms {
            layout: room.lay_out(least_heap)?,
            random,
            memory_per_pe,
            globals_mapped: globals_mapped.into(),
            odd_executable: odd_executable.unwrap_or(0),
        };
        Ok(Self { terms, runs })
    }

    fn run_of(&self, pe: usize) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.first_pe as usize <= pe) - 1]
    }

    /// The layout of every segment.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.terms.layout
    }

    /// The node of `pe`. Nodes are numbered in the order of their first PEs.
    pub fn node_of(&self, pe: usize) -> usize {
        self.run_of(pe).node as usize
    }

    /// Whether the job has more than one node.
    pub fn spans_nodes(&self) -> bool {
        self.runs.len() > 1
    }

    /// Whether the machine of `pe` has more PEs than they have cores.
    pub fn is_crowded(&self, pe: usize) -> bool {
        self.run_of(pe).crowded != 0
    }

    /// Whether PEs of a node reach each other's globals by loads and stores.
    pub fn globals_mapped(&self) -> bool {
        self.terms.globals_mapped != 0
    }

    /// A PE that runs another executable than PE 0, if there is one.
    pub fn odd_executable(&self) -> Option<usize> {
        Some(self.terms.odd_executable).filter(|&pe| pe != 0)
    }

    /// Each PE's share of its node's memory.
    pub fn memory_per_pe(&self) -> usize {
        self.terms.memory_per_pe
    }

    /// Random bits that tell this job from others, and may be seen by anyone.
    pub fn name(&self) -> u128 {
        u128::from_le_bytes(self.terms.random[0])
    }

    /// Random bits that only this job's PEs and its launcher know.
    pub fn secret(&self) -> u128 {
        u128::from_le_bytes(self.terms.random[1])
    }
}

/// What a segment must fit in.
struct Room {
    globals: usize,
    memory_per_pe: usize,
    memory_per_host: usize,
    addresses: usize,
}

impl Room {
    /// Every PE allocates the same from its heap, so a heap gets an equal share of memory. Any one
    /// PE may fill the node from its pool. Where addresses are short, the heap goes first.
    fn lay_out(&self, least_heap: usize) -> Result<Layout> {
        let whole_pages = |bytes: usize| bytes / HUGE_PAGE * HUGE_PAGE;
        let control = self.globals.next_multiple_of(HUGE_PAGE);
        let pool = control + HUGE_PAGE;
        let addresses = whole_pages(self.addresses.saturating_sub(pool));
        let mappable = whole_pages(addresses / 4 * 3);
        let limits = "the address space and file size limits (ulimit -v, ulimit -f)";
        ensure!(mappable > 0, Setting, "{limits} leave no room for a symmetric heap");
        for (limit, cause) in
            [(self.memory_per_pe, "the free memory of a node"), (mappable, limits)]
        {
            ensure!(
                least_heap <= limit,
                Setting,
                "SHMEM_SYMMETRIC_SIZE asks for {} per PE, but there is room for {} in {cause}",
                Bytes(least_heap),
                Bytes(limit)
            );
        }
        let wanted =
            whole_pages(self.memory_per_pe).max(least_heap.max(1).next_multiple_of(HUGE_PAGE));
        let heap_len = wanted.min(mappable);
        let heap = pool + (addresses - heap_len).min(whole_pages(self.memory_per_host) + HUGE_PAGE);
        Ok(Layout { control, pool, heap, end: heap + heap_len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards(hosts: &[u64], least_heap: usize, pes_per_node: usize) -> Vec<Card> {
        let card = |&host| {
            let mut cores = [0; 16];
            cores[0] = 0b11;
            Card {
                host,
                machine: host,
                memory: 12 << 30,
                address_space: 1 << 44,
                max_file: usize::MAX,
                settings: [least_heap, pes_per_node, 0, 0],
                cores,
                ..Card::zeroed()
            }
        };
        hosts.iter().map(card).collect()
    }

    #[test]
    fn nodes_follow_hosts_and_the_fullest_host_sets_the_heap() {
        let plan = Plan::make(&cards(&[7, 9, 7, 9, 7], 0, 2)).unwrap();
        assert_eq!((0..5).map(|pe| plan.node_of(pe)).collect::<Vec<_>>(), [0, 1, 0, 1, 2]);
        assert_eq!((plan.is_crowded(0), plan.is_crowded(1)), (true, false));
        assert_eq!(plan.layout().heap_limit(), 4 << 30);
    }

    #[test]
    fn a_heap_that_cannot_be_had_or_differs_is_refused() {
        let refusal = |cards: &[Card]| Plan::make(cards).unwrap_err().to_string();
        assert!(
            refusal(&cards(&[1, 1], 7 << 30, usize::MAX)).contains("(6.0 GiB) in the free memory")
        );
        let mut cards = cards(&[1, 1], 1 << 30, usize::MAX);
        cards[1].address_space = 1 << 30;
        assert!(refusal(&cards).contains("ulimit -v"));
        cards[1].settings[0] = 0;
        assert_eq!(refusal(&cards), "SHMEM_SYMMETRIC_SIZE differs between PE 0 and PE 1");
    }
}
