//! Making a window: each rank sets up its part, and all exchange a [`Card`].
//!
//! A rank that fails says so on its card, so that all ranks return an error and none is left waiting.

use crate::control::Control;
use crate::hints::Hints;
use crate::passive::NOBODY;
use crate::peer::{Near, Peer};
use crate::region::Regions;
use crate::route::{Mapped, Shortcut};
use crate::serve::{self, Exposure};
use crate::update::Stripes;
use crate::window::{Window, check_memory, check_size};
use bytemuck::{Pod, Zeroable};
use farside_collectives::Group;
use farside_compat::{Comm, Error, Handle, Info, Ref, Result, abi, ensure, error, memory, world};
use farside_runtime::Job;
use farside_runtime::memory::{HUGE_PAGE, PoolBlock};
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::{Arc, Mutex};

/// Where a window's memory comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// The program has it at this address.
    Given(*mut u8),
    /// We allocate it.
    Allocated,
    /// We allocate it, for loads and stores by all ranks.
    Shared,
    /// It is attached later.
    Dynamic,
}

/// Stands for an offset where memory is not in a segment.
const PRIVATE: usize = usize::MAX;

fn offset_of(block: &Option<PoolBlock>) -> usize {
    block.as_ref().map_or(PRIVATE, |block| block.offsets().start)
}

/// What the other ranks need to know of one rank's part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// The class of the rank's error, or 0.
    failure: usize,
    base: usize,
    size: usize,
    unit: usize,
    /// The offset of its control block in its segment, and that of its memory in the segment of `owner`.
    control: usize,
    offset: usize,
    owner: usize,
}

/// One rank's share of the work.
struct Maker<'a> {
    job: &'static Job,
    group: Group,
    id: u64,
    memory: Memory,
    info: Option<&'a Info>,
}

/// Sets up what all windows of this process share.
fn prepare_process(job: &'static Job) -> Result {
    static PREPARED: Mutex<bool> = Mutex::new(false);
    let mut prepared = PREPARED.lock().unwrap();
    if !*prepared {
        Stripes::publish(job)?;
        world::at_finalize(Window::forget_all);
        *prepared = true;
    }
    Ok(())
}

impl Maker<'_> {
    fn allocate(&self, size: usize) -> Result<Option<PoolBlock>> {
        let align =
            memory::alignment(self.info)?.max(if size >= HUGE_PAGE { HUGE_PAGE } else { 1 });
        let block = (size > 0).then(|| PoolBlock::new(self.job, size, align)).transpose()?;
        Ok(block.inspect(|block| self.job.segments().prepare(block.offsets())))
    }

    /// Gives all ranks each other's `card`, or an error if any has one.
    fn exchange(&mut self, card: Result<Card>) -> Result<Vec<Card>> {
        let failed = |error: &Error| Card { failure: error.class() as usize, ..Card::zeroed() };
        let cards = self.group.gather_values(card.as_ref().map_or_else(failed, |card| *card))?;
        card?;
        match cards.iter().position(|card| card.failure != 0) {
            Some(rank) => Err(Error::new(
                cards[rank].failure as i32,
                format_args!("the call failed on rank {rank}"),
            )),
            None => Ok(cards),
        }
    }

    /// Lays all ranks' memory side by side in the pool of the first, which gets the block.
    fn allocate_together(&mut self, own: Result<Card>) -> Result<(Card, Option<PoolBlock>)> {
        let (cards, rank) = (self.exchange(own)?, self.group.rank());
        let sum =
            |cards: &[Card]| cards.iter().fold(0_usize, |sum, card| sum.saturating_add(card.size));
        let block = self.allocate(if rank == 0 { sum(&cards) } else { 0 });
        let card = block.as_ref().map(|block| Card { offset: offset_of(block), ..cards[rank] });
        let first = self.exchange(card.map_err(Error::clone))?[0];
        let offset =
            if first.offset == PRIVATE { PRIVATE } else { first.offset + sum(&cards[..rank]) };
        Ok((Card { offset, owner: first.owner, ..cards[rank] }, block?))
    }

    /// This rank's card as far as its arguments give it.
    fn check(&self, size: i64, unit: i64) -> Result<Card> {
        let addresses = match self.memory {
            Memory::Given(base) => check_memory(base, size)?,
            _ => 0..check_size(size)?,
        };
        ensure!(unit > 0, ERR_DISP, "displacement unit {unit} is not positive");
        let (base, size, owner) = (addresses.start, addresses.len(), self.job.rank());
        Ok(Card { base, size, unit: unit as usize, offset: PRIVATE, owner, ..Card::zeroed() })
    }

    /// Finds or allocates this rank's memory. It meets the others even if its `card` is an error.
    fn place(&mut self, card: Result<Card>, hints: &Hints) -> Result<(Card, Option<PoolBlock>)> {
        let together = self.memory == Memory::Shared && self.any_wants_no_gaps(hints)?;
        let (mut card, block) = match self.memory {
            Memory::Given(_) | Memory::Dynamic => {
                let card = card?;
                let offset = self.job.shared_offset_of(pointer(card.base), card.size);
                return Ok((Card { offset: offset.unwrap_or(PRIVATE), ..card }, None));
            }
            _ if together => self.allocate_together(card)?,
            Memory::Shared | Memory::Allocated => {
                let card = card?;
                let block = self.allocate(card.size)?;
                (Card { offset: offset_of(&block), ..card }, block)
            }
        };
        card.base = self.address(&card).unwrap_or(0);
        Ok((card, block))
    }

    /// Where the memory of `card` is mapped here, if it is in a segment of this node.
    fn address(&self, card: &Card) -> Option<usize> {
        let offset = (card.offset != PRIVATE).then_some(card.offset)?;
        Some(self.job.segments().address(card.owner, offset)?.expose_provenance())
    }

    /// Makes this rank's part, and starts to serve it.
    fn expose(&mut self, size: i64, unit: i64, hints: &Hints) -> Result<(Card, Arc<Exposure>)> {
        let (job, members) = (self.job, self.group.members().clone());
        let far = members.iter().position(|pe| job.segments().control(pe).is_none());
        if let (Memory::Shared, Some(rank)) = (self.memory, far) {
            return Err(error!(ERR_RMA_SHARED, "rank {rank} is on another node"));
        }
        let (mut card, block) = self.place(self.check(size, unit), hints)?;
        prepare_process(job)?;
        if far.is_some() || members.len() > 1 && self.needs_messages(&card) {
            serve::start(job)?;
        }
        let control_block = Control::allocate(job, members.len())?;
        card.control = control_block.offsets().start;
        // SAFETY: the exposure keeps the block.
        let control =
            unsafe { Control::find(job, job.rank(), card.control) }.expect("own segment is mapped");
        let mut regions = Regions::default();
        if card.size > 0 {
            regions.add(job, control, card.base..card.base + card.size)?;
        }
        let (regions, ranks) = (Mutex::new(regions), members.len());
        let exposure =
            Arc::new(Exposure { control, regions, ranks, _blocks: (control_block, block) });
        serve::open(self.id, exposure.clone());
        Ok((card, exposure))
    }

    /// Collective, since there are gaps only if all ranks allow them.
    fn any_wants_no_gaps(&mut self, hints: &Hints) -> Result<bool> {
        Ok(self.group.gather_values(u8::from(hints.allow_gaps()))?.contains(&0))
    }

    /// Whether the neighbours of the card's rank reach it by messages.
    fn needs_messages(&self, card: &Card) -> bool {
        self.memory == Memory::Dynamic || card.size > 0 && card.offset == PRIVATE
    }

    fn peer(&self, rank: usize, card: &Card) -> Peer {
        let (job, pe) = (self.job, self.group.members().pe(rank));
        // SAFETY: its owner keeps the block until all ranks have entered `MPI_Win_free`.
        let control = unsafe { Control::find(job, pe, card.control) };
        let near =
            control.zip(Stripes::of(job, pe)).map(|(control, stripes)| Near { control, stripes });
        let mapped = match self.memory {
            Memory::Dynamic => None,
            _ if pe == job.rank() => Some(card.base),
            _ => self.address(card),
        };
        let (Card { base, size, unit, .. }, shortcut) = (*card, Shortcut::default());
        mapped.inspect(|&here| shortcut.set(0, &Mapped { offsets: 0..size, here }));
        let (epoch, busy, posts, starts, link) = Default::default();
        Peer {
            shortcut,
            unit,
            near,
            epoch,
            busy,
            posts,
            starts,
            base,
            size,
            mapped,
            rank,
            pe,
            link,
        }
    }
}

impl Window {
    /// Collective over `comm`. Returns the window and this rank's base address.
    pub fn create(
        comm: &Comm,
        memory: Memory,
        size: i64,
        unit: i64,
        info: Option<&Info>,
    ) -> Result<(Handle, *mut u8)> {
        comm.check_intra()?;
        let (job, members, id) = (world::job()?, comm.members().clone(), comm.next_id("window"));
        let mut hints = Hints::default();
        hints.set(info, true);
        let mut maker =
            Maker { job, group: Group::open(job, id, members.clone())?, id, memory, info };
        let own = maker.expose(size, unit, &hints);
        let cards = maker.exchange(own.as_ref().map(|own| own.0).map_err(Error::clone));
        let (cards, (card, exposure)) = match cards.and_then(|cards| Ok((cards, own?))) {
            Ok(made) => made,
            Err(error) => {
                serve::close(id);
                return maker.group.close().map_err(Error::from).and(Err(error));
            }
        };
        if cards.len() > 1 && cards.iter().any(|card| maker.needs_messages(card)) {
            serve::start(job)?;
        }
        let threads = world::thread_level() == abi::THREAD_MULTIPLE;
        let window = Self {
            peers: cards.iter().enumerate().map(|(rank, card)| maker.peer(rank, card)).collect(),
            epoch: 0.into(),
            started: false.into(),
            exposed: false.into(),
            may_hold_locks: false.into(),
            written: false.into(),
            threads,
            turns: if threads { u8::MAX } else { 0 }.into(),
            completions_due: 0.into(),
            busy_peers: 0.into(),
            unclaimed: NOBODY.into(),
            targets: Mutex::default(),
            origins: Mutex::default(),
            job,
            id,
            rank: maker.group.rank(),
            members,
            group: Mutex::new(Some(maker.group)),
            exposure,
            flavor: match memory {
                Memory::Given(_) => abi::WIN_FLAVOR_CREATE,
                Memory::Allocated => abi::WIN_FLAVOR_ALLOCATE,
                Memory::Shared => abi::WIN_FLAVOR_SHARED,
                Memory::Dynamic => abi::WIN_FLAVOR_DYNAMIC,
            },
            hints: Mutex::new(hints),
            attributes: Default::default(),
            handler: Default::default(),
        };
        Ok((Ref::new(window).into_handle(), pointer(card.base)))
    }
}
