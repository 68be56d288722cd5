//! The cores that one rank has to itself.

use std::io;

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// Runs jobs in parallel. With one core it starts no thread, and runs the jobs in order.
pub struct Cores(Option<ThreadPool>);

impl Cores {
    pub const ONE: Self = Self(None);

    pub fn new(count: usize) -> io::Result<Self> {
        if count <= 1 {
            return Ok(Self::ONE);
        }
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|i| format!("sort-{i}"));
        pool.build().map(|pool| Self(Some(pool))).map_err(io::Error::other)
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, ThreadPool::current_num_threads)
    }

    pub fn map<J: Send, R: Send>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        work: impl Fn(J) -> R + Sync,
    ) -> Vec<R> {
        let Some(pool) = &self.0 else { return jobs.into_iter().map(work).collect() };
        let jobs: Vec<J> = jobs.into_iter().collect();
        let mut results: Vec<Option<R>> = jobs.iter().map(|_| None).collect();
        pool.scope(|scope| {
            for (job, result) in jobs.into_iter().zip(&mut results) {
                scope.spawn(|_| *result = Some(work(job)));
            }
        });
        results.into_iter().flatten().collect()
    }

    pub fn join<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        match &self.0 {
            Some(pool) => pool.join(first, second),
            None => (first(), second()),
        }
    }
}
