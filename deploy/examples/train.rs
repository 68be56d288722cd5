//! Fits a model by gradient descent, and goes on when a rank is killed:
//!
//!     rankwire run -n 4 --respawn train 100000
//!
//! Each rank has a share of the samples and a copy of the model. A rank that is started again gets the model from
//! its peers, so nothing is saved, and the result has the bits of an undisturbed run.

use rankwire::op::Sum;
use rankwire::{BoxError, Buffer, Comm, Config, Error, Member, Result};

const FEATURES: usize = 16;
const SAMPLES: usize = 256;
const RATE: f64 = 1e-4;

struct Model {
    step: u64,
    weights: Vec<f64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let steps = std::env::args().nth(1).ok_or("usage: train STEPS")?.parse()?;
    let mut member = Member::new(Config::from_env()?)?;
    let mut model = Model { step: 0, weights: vec![0.0; FEATURES] };
    loop {
        let mut generation = member.next().await?;
        let (number, comm) = (generation.number, &mut generation.comm);
        let trained = async {
            catch_up(comm, &mut model).await?;
            if comm.rank() == 0 {
                println!("generation {number} starts at step {}", model.step);
            }
            train(comm, &mut model, steps).await
        };
        let is_done = match trained.await {
            Ok(()) => true,
            Err(Error::Lost { .. } | Error::Revoked { .. } | Error::Finished { .. }) => false,
            Err(error) => return Err(error.into()),
        };
        // The last step can end well on one rank and fail on another, so they agree on whether to leave.
        if comm.agree(is_done.into()).await.is_ok_and(|all| all == 1) {
            if comm.rank() == 0 {
                println!(
                    "the weights after {steps} steps sum to {}",
                    model.weights.iter().sum::<f64>()
                );
            }
            return Ok(member.leave().await?);
        }
    }
}

/// Gives every rank the model of the one that has got furthest. A new rank is at step 0, and a failure can have
/// left the others a step apart.
async fn catch_up(comm: &mut Comm, model: &mut Model) -> Result<()> {
    let steps = comm.allgather([model.step]).await?;
    let root = (0..comm.size()).max_by_key(|&rank| steps[rank][0]).expect("there is a rank");
    let weights = (comm.rank() == root).then(|| Buffer::from(model.weights.clone()));
    *model = Model { step: steps[root][0], weights: comm.bcast(root, weights).await?.to_vec() };
    Ok(())
}

async fn train(comm: &mut Comm, model: &mut Model, steps: u64) -> Result<()> {
    let samples = Vec::from_iter((comm.rank()..SAMPLES).step_by(comm.size()).map(sample));
    while model.step < steps {
        // Each step takes another sample on every rank, so a step that was lost or done twice would show.
        let (features, target) = &samples[model.step as usize % samples.len()];
        let prediction: f64 = features.iter().zip(&model.weights).map(|(x, w)| x * w).sum();
        let gradient = comm.allreduce(features.map(|x| x * (prediction - target)), Sum).await?;
        model.weights.iter_mut().zip(gradient.iter()).for_each(|(w, slope)| *w -= RATE * slope);
        model.step += 1;
    }
    Ok(())
}

/// Made-up features, and a target that is their sum with some noise.
fn sample(index: usize) -> ([f64; FEATURES], f64) {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let features = std::array::from_fn(|_| random.f64() - 0.5);
    (features, features.iter().sum::<f64>() + random.f64() - 0.5)
}
