//! The library's own exchanges, which make communicators.

use super::side::Side;
use super::{Form, Pieces, Types};
use crate::datatype::Numbers;
use crate::{Buffer, Comm, Data, Object, Result, abi};
use bytemuck::Pod;
use farside_collectives::schedule;

impl Object<Comm> {
    /// Every local member's `value`, and every remote member's.
    pub fn gather_values<T: Pod>(&self, value: T) -> Result<(Vec<T>, Vec<T>)> {
        let (call, len) = (self.collective(Form::Blocking), size_of::<T>());
        let (size, remote) = (self.size(), self.remote().map_or(0, |remote| remote.len()));
        let mut all = vec![value; size + remote];
        let mut schedule = call.schedule();
        let [near, far] = [0..size * len, size * len..all.len() * len]
            .map(|bytes| schedule::Buffer::Dest.span(bytes));
        schedule.all_gather(near, |rank| rank * len);
        if self.is_inter() {
            if self.rank() == 0 {
                schedule.exchange([(size, near)], [(size, far)]);
            }
            schedule.broadcast(far, 0);
        }
        let dest = Side::one(Data::dense(all.as_mut_ptr().cast(), all.len() * len));
        call.play(schedule, Side::none(), dest, None)?;
        let far = all.split_off(size);
        Ok((all, far))
    }

    /// Gives every rank the root's list.
    pub(crate) fn share_list<T: Pod>(&self, list: &mut Vec<T>, root: i32) -> Result {
        let share = |bytes: &mut [u8]| {
            let call = self.collective(Form::Blocking);
            let role = call.role(root)?;
            call.broadcast_by_messages(Data::dense(bytes.as_mut_ptr(), bytes.len()), role)
        };
        let mut len = list.len();
        share(bytemuck::bytes_of_mut(&mut len))?;
        list.resize(len, T::zeroed());
        share(bytemuck::cast_slice_mut(list)).map(drop)
    }

    /// Sends each rank its list, and returns those for this rank, joined.
    pub(crate) fn exchange_lists<T: Pod>(&self, lists: &[Vec<T>]) -> Result<Vec<T>> {
        let starts = |lens: &[i64]| {
            lens.iter()
                .scan(0, |end, len| Some(std::mem::replace(end, *end + len)))
                .collect::<Vec<_>>()
        };
        let sent: Vec<_> = lists.iter().map(|list| size_of_val(&list[..]) as i64).collect();
        let (mut due, outgoing) = (sent.clone(), lists.concat());
        let counts = |start: *const i64| Pieces::Even(Buffer::new(start.cast(), 1, abi::INT64_T));
        let bytes = |start: *const T, lens: &[i64], starts: &[i64]| {
            Pieces::Varied(
                start.cast(),
                Numbers::Wide(lens.as_ptr()),
                Numbers::Wide(starts.as_ptr()),
                Types::Same(abi::BYTE),
            )
        };
        // SAFETY: the buffers are those locals.
        unsafe {
            self.collective(Form::Blocking)
                .all_to_all(counts(sent.as_ptr()), counts(due.as_mut_ptr()))?;
            let mut incoming = vec![T::zeroed(); due.iter().sum::<i64>() as usize / size_of::<T>()];
            let (from, to) = (starts(&sent), starts(&due));
            let (source, dest) =
                (bytes(outgoing.as_ptr(), &sent, &from), bytes(incoming.as_mut_ptr(), &due, &to));
            self.collective(Form::Blocking).all_to_all(source, dest)?;
            Ok(incoming)
        }
    }
}
