//! Where each rank's time went, and which rank or link held the job back.
