//! What travels: packets, and the records in them. All numbers are little-endian, and nothing is aligned.
//!
//! A packet is a [`Header`] and then either requests or replies. Replies are bare bytes: the origin knows what it
//! asked for and in which order, so nothing on the wire names an address of the origin's. Each request is a
//! record of one to three words, and then its data. The low byte of the first word is a code:
//!
//! | Code | Rest of the first word | Further words |
//! |---|---|---|
//! | put, get | length if under 256 (8 bits), offset (48) | otherwise the length |
//! | atomic | operation (3), wide (1), fetching (1), unused (3), offset (48) | operand, and for compare-and-swap the expected value |
//! | strided put, get | unused (8), offset (48) | block (32) and count (32); stride |
//! | message, piece | kind (8), head length (8), body length (20), reply length (20) | for a piece: its place, and the whole length |

use crate::{Atomic, AtomicOp, Strided, Width};
use bytemuck::{Pod, Zeroable};

const _: () = assert!(cfg!(target_endian = "little"));

/// The start of every packet.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// The job's secret.
    pub key: u64,
    /// The sender.
    pub pe: u32,
    pub port: u16,
    pub flags: u16,
    /// How many packets the sender sent on this link before, wrapping.
    pub sequence: u32,
    /// How many request packets the sender has carried out and answered in full, wrapping.
    pub acknowledged: u32,
}

pub(super) const HEADER: usize = size_of::<Header>();
/// A flag: the packet holds replies.
pub(super) const REPLIES: u16 = 1;
/// A flag: the sender is waiting for this packet to be acknowledged.
pub(super) const URGENT: u16 = 2;

/// The longest record without its data.
pub(super) const MAX_WORDS: usize = 24;
/// The longest packet that a record's fields can describe.
pub(super) const MAX_PACKET: usize = 1 << 20;

const PUT: u8 = 1;
const GET: u8 = 2;
const ATOMIC: u8 = 3;
const PUT_STRIDED: u8 = 4;
const GET_STRIDED: u8 = 5;
const MESSAGE: u8 = 6;
const PIECE: u8 = 7;

const WIDE: u8 = 8;
const FETCHING: u8 = 16;

/// A record without its data.
#[derive(Clone, Copy)]
pub(super) struct Words {
    pub words: [u64; 3],
    /// In bytes.
    pub len: usize,
}

/// Equal blocks at the target, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Blocks {
    pub first: usize,
    pub block: usize,
    pub count: usize,
    pub stride: isize,
}

impl Blocks {
    pub fn bytes(&self) -> usize {
        self.block * self.count
    }

    /// The copy that packs these blocks.
    pub fn gather(&self) -> Strided {
        let Self { block, count, stride, .. } = *self;
        Strided { block, count, dest_stride: block as isize, source_stride: stride }
    }

    /// The copy that unpacks them.
    pub fn scatter(&self) -> Strided {
        Strided { dest_stride: self.stride, source_stride: self.block as isize, ..self.gather() }
    }
}

/// What a message's record says, besides the lengths of its head and body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Envelope {
    pub kind: u8,
    /// Where this piece of the body belongs, and the length of the whole.
    pub at: usize,
    pub total: usize,
    pub reply_len: usize,
}

impl Words {
    #[inline(always)]
    fn new(code: u8, small: u8, rest: usize, more: [u64; 2], count: usize) -> Self {
        let first = u64::from(code) | u64::from(small) << 8 | (rest as u64) << 16;
        Self { words: [first, more[0], more[1]], len: 8 + 8 * count }
    }

    #[inline(always)]
    fn transfer(code: u8, offset: usize, len: usize) -> Self {
        let small = u8::try_from(len).unwrap_or(0);
        Self::new(code, small, offset, [len as u64, 0], (small == 0).into())
    }

    #[inline(always)]
    pub fn put(offset: usize, len: usize) -> Self {
        Self::transfer(PUT, offset, len)
    }

    #[inline(always)]
    pub fn get(offset: usize, len: usize) -> Self {
        Self::transfer(GET, offset, len)
    }

    #[inline(always)]
    pub fn atomic(offset: usize, atomic: Atomic, fetching: bool) -> Self {
        let wide = if atomic.width == Width::Eight { WIDE } else { 0 };
        let small = atomic.op as u8 | wide | if fetching { FETCHING } else { 0 };
        let count = 1 + usize::from(atomic.op == AtomicOp::CompareSwap);
        Self::new(ATOMIC, small, offset, [atomic.operand, atomic.expected], count)
    }

    pub fn strided(put: bool, blocks: Blocks) -> Self {
        let more = [(blocks.block | blocks.count << 32) as u64, blocks.stride as u64];
        Self::new(if put { PUT_STRIDED } else { GET_STRIDED }, 0, blocks.first, more, 2)
    }

    #[inline]
    pub fn message(envelope: Envelope, head_len: usize, body_len: usize) -> Self {
        let Envelope { kind, at, total, reply_len } = envelope;
        let (code, count) = if body_len == total { (MESSAGE, 0) } else { (PIECE, 2) };
        let lengths = head_len | body_len << 8 | reply_len << 28;
        Self::new(code, kind, lengths, [at as u64, total as u64], count)
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.words)[..self.len]
    }
}

/// Consecutive atomics that differ only in their offsets and operands, and whose results are not wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Updates<'a> {
    like: Atomic,
    records: &'a [[u8; 16]],
}

impl Updates<'_> {
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, Atomic)> {
        self.records.iter().map(|record| {
            let [first, operand]: [u64; 2] = bytemuck::cast(*record);
            (first as usize >> 16, Atomic { operand, ..self.like })
        })
    }
}

/// One request, or a run of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Record<'a> {
    Put { offset: usize, data: &'a [u8] },
    Get { offset: usize, len: usize },
    Atomic { offset: usize, atomic: Atomic, fetching: bool },
    Updates(Updates<'a>),
    PutStrided { blocks: Blocks, data: &'a [u8] },
    GetStrided { blocks: Blocks },
    Message { envelope: Envelope, head: &'a [u8], body: &'a [u8] },
}

/// The records that are left in a packet.
#[derive(Clone, Copy)]
pub(super) struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    #[inline(always)]
    fn word(&mut self) -> Option<usize> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(usize::from_le_bytes(*word))
    }

    #[inline(always)]
    fn data(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// The next record, or `None` if it is malformed or cut short.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Record<'a>> {
        use AtomicOp::*;
        const OPS: [AtomicOp; 8] = [Fetch, Set, Swap, CompareSwap, Add, And, Or, Xor];
        let (all, first) = (self.0, self.word()?);
        let (code, small, offset) = (first as u8, (first >> 8) as u8, first >> 16);
        Some(match code {
            ATOMIC => {
                let (op, operand) = (OPS[usize::from(small & 7)], self.word()? as u64);
                let expected = if op == CompareSwap { self.word()? as u64 } else { 0 };
                let width = if small & WIDE != 0 { Width::Eight } else { Width::Four };
                let atomic = Atomic { op, width, operand, expected };
                let fetching = small & FETCHING != 0;
                if fetching || op == CompareSwap {
                    return Some(Record::Atomic { offset, atomic, fetching });
                }
                let records = all.as_chunks().0;
                let count =
                    records.iter().take_while(|record| record[..2] == [code, small]).count();
                self.0 = &all[16 * count..];
                Record::Updates(Updates { like: atomic, records: &records[..count] })
            }
            PUT | GET => {
                let len = if small == 0 { self.word()? } else { small.into() };
                match code {
                    PUT => Record::Put { offset, data: self.data(len)? },
                    _ => Record::Get { offset, len },
                }
            }
            PUT_STRIDED | GET_STRIDED => {
                let (shape, stride) = (self.word()?, self.word()? as isize);
                let (block, count) = (shape & 0xffff_ffff, shape >> 32);
                let blocks = Blocks { first: offset, block, count, stride };
                match code {
                    _ if blocks.bytes() == 0 => return None,
                    PUT_STRIDED => Record::PutStrided { blocks, data: self.data(blocks.bytes())? },
                    _ => Record::GetStrided { blocks },
                }
            }
            MESSAGE | PIECE => {
                let (body_len, reply_len) = (offset >> 8 & (MAX_PACKET - 1), offset >> 28);
                let (at, total) =
                    if code == PIECE { (self.word()?, self.word()?) } else { (0, body_len) };
                if at.checked_add(body_len)? > total {
                    return None;
                }
                let envelope = Envelope { kind: small, at, total, reply_len };
                Record::Message {
                    envelope,
                    head: self.data(offset & 0xff)?,
                    body: self.data(body_len)?,
                }
            }
            _ => return None,
        })
    }
}
