//! What a job's programs need beside the agent: their own files, MPI libraries and extra files.

use std::path::{Path, PathBuf};

use super::ship::{self, Shipment};
use super::{App, Executable, Launch};
use crate::job::{self, Placed, Settings};
use crate::mpi::{self, Supply};
use crate::protocol::{Library, Mpi, Plan, Program};

#[derive(Default)]
pub struct Freight {
    /// Each program or library that goes to another host, in a bundle of its own.
    files: Vec<(PathBuf, Shipment)>,
    /// For each program, its file if that is shipped, and the MPI libraries that it gets.
    apps: Vec<(Option<PathBuf>, Option<Supply>)>,
    pub extras: Option<Shipment>,
}

impl Freight {
    pub fn pack(settings: &Settings, launch: &Launch) -> anyhow::Result<Self> {
        let extras = (!launch.ship.is_empty()).then(|| Shipment::pack(&launch.ship)).transpose()?;
        let mut freight = Self { extras, ..Self::default() };
        let Executable::User(apps) = &launch.executable else { return Ok(freight) };
        for (app, ranks) in apps.iter().zip(&settings.sections) {
            let travels = settings.hosts.iter().any(|host| !host.local && host.has_any(ranks));
            let file = ship::locate(&app.program);
            let supply = supply(settings, app, file.as_deref())?;
            let file = file.filter(|file| travels && !app.no_ship && !ship::is_system(file));
            let libraries = supply.iter().filter(|_| travels).flat_map(|it| &it.libraries);
            for path in file.iter().chain(libraries.map(|(_, path)| path)) {
                if freight.files.iter().all(|(packed, _)| packed != path) {
                    freight.files.push((path.clone(), Shipment::pack(std::slice::from_ref(path))?));
                }
            }
            freight.apps.push((file, supply));
        }
        Ok(freight)
    }

    /// The copy of a program that a host runs, if it gets one.
    pub fn program(&self, app: usize, host: &Placed) -> Option<Program> {
        let bundle = &self.shipment(self.apps[app].0.as_ref()?, host)?.bundle;
        Some(Program::Shipped { key: bundle.key.clone(), name: bundle.files[0].name.clone() })
    }

    /// Where a host finds a program's MPI libraries.
    pub fn mpi(&self, app: usize, host: &Placed) -> Option<Mpi> {
        let Supply { libraries, loading } = self.apps[app].1.as_ref()?;
        let libraries = libraries.iter().map(|&(face, ref path)| match self.shipment(path, host) {
            Some(Shipment { bundle, .. }) => {
                Library { face, key: Some(bundle.key.clone()), path: bundle.files[0].name.clone() }
            }
            None => Library { face, key: None, path: path.into() },
        });
        Some(Mpi { libraries: libraries.collect(), loading: *loading })
    }

    /// The bundles that a host's plan refers to.
    pub fn needed_by(&self, plan: &Plan) -> Vec<&Shipment> {
        let mut keys = Vec::new();
        for app in &plan.apps {
            if let Program::Shipped { key, .. } = &app.program {
                keys.push(key);
            }
            keys.extend(app.mpi.iter().flat_map(|mpi| &mpi.libraries).flat_map(|it| &it.key));
        }
        let files = self.files.iter().map(|(_, shipment)| shipment);
        files.filter(|it| keys.contains(&&it.bundle.key)).chain(&self.extras).collect()
    }

    fn shipment(&self, path: &Path, host: &Placed) -> Option<&Shipment> {
        let (_, shipment) = self.files.iter().find(|(packed, _)| packed == path)?;
        (!host.local).then_some(shipment)
    }
}

fn supply(settings: &Settings, app: &App, file: Option<&Path>) -> anyhow::Result<Option<Supply>> {
    if settings.mpi == Some(false) {
        return Ok(None);
    }
    // A relative path that is not in the launcher's folder may be in that of the ranks.
    let workdir = app.workdir.as_ref().or(settings.workdir.as_ref());
    let in_workdir = workdir.map(|dir| dir.join(&app.program)).filter(|path| path.is_file());
    let mut env = settings.env.clone();
    env.extend(app.env.clone());
    mpi::supply(&mpi::Request {
        program: file.or(in_workdir.as_deref()),
        library_path: job::lookup(&env, "LD_LIBRARY_PATH"),
        is_offered: settings.mpi == Some(true),
        is_wrapped: !settings.wrapper.is_empty(),
    })
}
