//! Blocking collectives. Each copies its input into the pool, where the ranks of a host read it in
//! place, runs the async collective, and copies the result out.

use rankwire_runtime::Site;
use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::{Call, error};

use crate::op::Op;
use crate::{Buffer, Comm, Element, Error, Result};

impl Comm {
    /// Blocks the thread until every member has entered the [`barrier`](Self::barrier).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails.
    #[track_caller]
    #[doc(alias = "MPI_Barrier")]
    pub fn blocking_barrier(&mut self) -> Result<()> {
        self.barrier().wait()
    }

    /// Overwrites every other member's `data` with the root's `data`. This is the blocking form of
    /// [`bcast`](Self::bcast).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, or if this member's slice and the root's
    /// differ in length.
    #[track_caller]
    #[doc(alias = "MPI_Bcast")]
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

    /// Combines the members' `data` element by element, and overwrites the root's `data` with the
    /// result. This is the blocking form of [`reduce`](Self::reduce).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails.
    #[track_caller]
    #[doc(alias = "MPI_Reduce")]
    pub fn blocking_reduce<T: Element>(
        &mut self,
        root: usize,
        data: &mut [T],
        op: impl Op<T>,
    ) -> Result<()> {
        let result = self.reduce(root, self.copy_in(data)?, op).wait()?;
        self.put("reduce", result.as_slice(), data).map(drop)
    }

    /// Combines the members' `data` element by element, and overwrites every member's `data` with
    /// the result. This is the blocking form of [`allreduce`](Self::allreduce).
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
    /// Fails if the [collective](Comm#collectives) fails.
    #[track_caller]
    #[doc(alias = "MPI_Allreduce")]
    pub fn blocking_allreduce<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.allreduce(self.copy_in(data)?, op).wait()?;
        self.put("allreduce", &[result], data).map(drop)
    }

    /// Overwrites member `i`'s `data` with the combined `data` of members 0 to `i`. This is the
    /// blocking form of [`scan`](Self::scan).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails.
    #[track_caller]
    #[doc(alias = "MPI_Scan")]
    pub fn blocking_scan<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.scan(self.copy_in(data)?, op).wait()?;
        self.put("scan", &[result], data).map(drop)
    }

    /// Overwrites each member's `data` with the combined `data` of the members before it. Member
    /// 0's `data` is left unchanged. This is the blocking form of [`exscan`](Self::exscan).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails.
    #[track_caller]
    #[doc(alias = "MPI_Exscan")]
    pub fn blocking_exscan<T: Element>(&mut self, data: &mut [T], op: impl Op<T>) -> Result<()> {
        let result = self.exscan(self.copy_in(data)?, op).wait()?;
        self.put("exscan", result.as_slice(), data).map(drop)
    }

    /// Combines the members' `data`, writes this member's part of the result to the start of
    /// `into`, and returns the length of that part. This is the blocking form of
    /// [`reduce_scatter`](Self::reduce_scatter).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, or if `into` is too short for the part.
    #[track_caller]
    #[doc(alias = "MPI_Reduce_scatter_block")]
    pub fn blocking_reduce_scatter<T: Element>(
        &mut self,
        data: &[T],
        into: &mut [T],
        op: impl Op<T>,
    ) -> Result<usize> {
        let part = self.reduce_scatter(self.copy_in(data)?, op).wait()?;
        self.put("reduce_scatter", &[part], into)
    }

    /// Divides the root's `data` among the members, writes this member's part to the start of
    /// `into`, and returns the length of that part. This is the blocking form of
    /// [`scatter`](Self::scatter).
    ///
    /// The parts are cut as by [`Buffer::split_even`]. Only the root's `data` is read.
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, or if `into` is too short for the part.
    #[track_caller]
    #[doc(alias = "MPI_Scatter")]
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

    /// Concatenates the members' `data` in rank order into the root's `into`. This is the blocking
    /// form of [`gather`](Self::gather).
    ///
    /// On the root it returns the length of each member's part, and the lengths may differ. On the
    /// other members it ignores `into` and returns an empty vector.
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, or if the root's `into` is too short for
    /// the parts.
    #[track_caller]
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    pub fn blocking_gather<T: Element>(
        &mut self,
        root: usize,
        data: &[T],
        into: &mut [T],
    ) -> Result<Vec<usize>> {
        let parts = self.gather(root, self.copy_in(data)?).wait()?.unwrap_or_default();
        self.put("gather", &parts, into).map(|_| lengths(&parts))
    }

    /// Concatenates the members' `data` in rank order into every member's `into`, and returns the
    /// length of each part. The lengths may differ. This is the blocking form of
    /// [`allgather`](Self::allgather).
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, or if `into` is too short for the parts.
    #[track_caller]
    #[doc(alias = "MPI_Allgather", alias = "MPI_Allgatherv")]
    pub fn blocking_allgather<T: Element>(
        &mut self,
        data: &[T],
        into: &mut [T],
    ) -> Result<Vec<usize>> {
        let parts = self.allgather(self.copy_in(data)?).wait()?;
        self.put("allgather", &parts, into).map(|_| lengths(&parts))
    }

    /// Sends one part of `data` to each member, and concatenates the received parts in rank order
    /// into `into`. This is the blocking form of [`alltoallv`](Self::alltoallv).
    ///
    /// `data` is cut into consecutive parts, and the part for member `i` has `counts[i]` elements.
    /// Returns the length of each received part.
    ///
    /// # Errors
    /// Fails if the [collective](Comm#collectives) fails, if the counts do not add up to the length
    /// of `data`, or if `into` is too short for the received parts.
    #[track_caller]
    #[doc(alias = "MPI_Alltoall", alias = "MPI_Alltoallv")]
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
        let (name, site) = (&self.inner.group().name, Site::caller());
        error::invalid(format!(
            "{call} on {name} at {site}: the result has {len} elements, but the slice for it has {room}"
        ))
    }
}

fn lengths<T: Element>(parts: &[Buffer<T>]) -> Vec<usize> {
    parts.iter().map(|part| part.len()).collect()
}
