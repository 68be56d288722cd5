//! Blocking collectives. Each copies its input into the pool, where the ranks of a host read it in
//! place, runs the async collective, and copies the result out.

use std::panic::Location;

use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::{Call, error};

use crate::op::Op;
use crate::{Buffer, Comm, Element, Error, Result};

impl Comm {
    /// A [`barrier`](Self::barrier) that blocks the thread.
    ///
    /// # Errors
    /// If the collective fails.
    #[track_caller]
    pub fn blocking_barrier(&mut self) -> Result<()> {
        self.barrier().wait()
    }

    /// A [`bcast`](Self::bcast) that overwrites the other members' `data` with the root's.
    ///
    /// # Errors
    /// If the collective fails, or the root's slice has another length than this member's.
    #[track_caller]
    pub fn blocking_bcast<T: Element>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        let mine = if root == self.rank() { Some(self.copy_in(data)?) } else { None };
        let roots = self.bcast(root, mine).wait()?;
        if roots.len() != data.len() {
            return Err(self.misfit("bcast", roots.len(), data.len()));
        } else if root != self.rank() {
            data.copy_from_slice(&roots);
        }
        Ok(())
    }

    /// A [`reduce`](Self::reduce) that overwrites the root's `data` with the result.
    ///
    /// # Errors
    /// If the collective fails.
    #[track_caller]
    pub fn blocking_reduce<T: Element>(
        &mut self,
        root: usize,
        data: &mut [T],
        op: impl Op<T>,
    ) -> Result<()> {
        let result = self.reduce(root, self.copy_in(data)?, op).wait()?;
        self.put("reduce", result.as_slice(), data).map(drop)
    }

    /// An [`allreduce`](Self::allreduce) that overwrites `data` with the result.
    ///
    /// ```
    /// # rankwire::Local::new(3).run(async |mut world| {
    /// let mut sums = [1.0, world.rank() as f64];
    /// world.blocking_allreduce(&mut sums, rankwire::op::Sum)?;
    /// assert_eq!(sums, [3.0, 3.0]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// If the collective fails.
    #[track_caller]
    pub fn blocking_allreduce<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.allreduce(self.copy_in(data)?, op).wait()?;
        self.put("allreduce", &[result], data).map(drop)
    }

    /// A [`scan`](Self::scan) that overwrites `data` with the result.
    ///
    /// # Errors
    /// If the collective fails.
    #[track_caller]
    pub fn blocking_scan<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.scan(self.copy_in(data)?, op).wait()?;
        self.put("scan", &[result], data).map(drop)
    }

    /// An [`exscan`](Self::exscan) that overwrites `data` with the result. Member 0 has none, and keeps its own.
    ///
    /// # Errors
    /// If the collective fails.
    #[track_caller]
    pub fn blocking_exscan<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.exscan(self.copy_in(data)?, op).wait()?;
        self.put("exscan", result.as_slice(), data).map(drop)
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) into the start of a slice. It gives the length of this member's part.
    ///
    /// # Errors
    /// If the collective fails, or the part does not fit.
    #[track_caller]
    pub fn blocking_reduce_scatter<T: Element>(
        &mut self,
        data: &[T],
        into: &mut [T],
        op: impl Op<T>,
    ) -> Result<usize> {
        let part = self.reduce_scatter(self.copy_in(data)?, op).wait()?;
        self.put("reduce_scatter", &[part], into)
    }

    /// A [`scatter`](Self::scatter) of the root's `data`, as [`Buffer::split_even`] cuts it, into the
    /// start of a slice. It gives the length of this member's part. The others' `data` is ignored.
    ///
    /// # Errors
    /// If the collective fails, or the part does not fit.
    #[track_caller]
    pub fn blocking_scatter<T: Element>(
        &mut self,
        root: usize,
        data: &[T],
        into: &mut [T],
    ) -> Result<usize> {
        let parts = if root == self.rank() {
            Some(self.copy_in(data)?.split_even(self.size()))
        } else {
            None
        };
        let part = self.scatter(root, parts).wait()?;
        self.put("scatter", &[part], into)
    }

    /// A [`gather`](Self::gather) that puts the members' parts one after the other into the root's slice.
    /// It gives the root their lengths, which may differ, and the others none. Their `into` is ignored.
    ///
    /// # Errors
    /// If the collective fails, or the parts do not fit.
    #[track_caller]
    pub fn blocking_gather<T: Element>(
        &mut self,
        root: usize,
        data: &[T],
        into: &mut [T],
    ) -> Result<Vec<usize>> {
        let parts = self.gather(root, self.copy_in(data)?).wait()?.unwrap_or_default();
        self.put("gather", &parts, into).map(|_| lengths(&parts))
    }

    /// An [`allgather`](Self::allgather) that puts the members' parts one after the other into a slice.
    /// It gives their lengths, which may differ.
    ///
    /// # Errors
    /// If the collective fails, or the parts do not fit.
    #[track_caller]
    pub fn blocking_allgather<T: Element>(
        &mut self,
        data: &[T],
        into: &mut [T],
    ) -> Result<Vec<usize>> {
        let parts = self.allgather(self.copy_in(data)?).wait()?;
        self.put("allgather", &parts, into).map(|_| lengths(&parts))
    }

    /// An [`alltoallv`](Self::alltoallv) that sends member `i` the next `counts[i]` elements of `data`,
    /// and puts what the members send one after the other into a slice. It gives those parts' lengths.
    ///
    /// # Errors
    /// If the collective fails, the counts do not add up to the length of `data`, or the parts do not fit.
    #[track_caller]
    pub fn blocking_alltoallv<T: Element>(
        &mut self,
        data: &[T],
        counts: &[usize],
        into: &mut [T],
    ) -> Result<Vec<usize>> {
        let total = counts.iter().map(|&count| count as u128).sum::<u128>();
        if total != data.len() as u128 {
            // It fails as a collective, so that the other members do not wait.
            let error = error::invalid(format!(
                "the counts add up to {total}, but there are {} elements",
                data.len()
            ));
            let call = Call { kind: Buffer::<T>::kind(), ..Call::new("alltoallv") };
            return self.start(call, |_| async { Err(error) }).wait();
        }
        let (data, mut end) = (self.copy_in(data)?, 0);
        let part = |count: &usize| {
            end += count;
            data.slice(end - count..end)
        };
        let parts = counts.iter().map(part).collect();
        let parts = self.alltoallv(parts).wait()?;
        self.put("alltoallv", &parts, into).map(|_| lengths(&parts))
    }

    /// A pooled copy of the input. With no memory for it the communicator fails, so that nobody waits.
    #[inline]
    fn copy_in<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        payload::try_copy(data, self.inner.pool()).inspect_err(|_| self.revoke())
    }

    /// Copies parts one after the other into the start of a slice, and gives their length in all.
    #[track_caller]
    fn put<T: Element>(
        &self,
        call: &str,
        parts: &[Buffer<T>],
        mut into: &mut [T],
    ) -> Result<usize> {
        let total = parts.iter().map(|part| part.len()).sum();
        if total > into.len() {
            return Err(self.misfit(call, total, into.len()));
        }
        for part in parts {
            into.split_off_mut(..part.len()).expect("there is room for all").copy_from_slice(part);
        }
        Ok(total)
    }

    #[cold]
    #[track_caller]
    fn misfit(&self, call: &str, len: usize, room: usize) -> Error {
        let (name, site) = (&self.inner.group().name, Location::caller());
        error::invalid(format!(
            "{call} on {name} at {}:{}: the result has {len} elements, but the slice for it has {room}",
            site.file(),
            site.line()
        ))
    }
}

fn lengths<T: Element>(parts: &[Buffer<T>]) -> Vec<usize> {
    parts.iter().map(|part| part.len()).collect()
}
