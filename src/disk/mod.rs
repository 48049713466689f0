//! Files that are private, and files that are replaced whole or not at all.

pub mod reserve;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Access {
    /// Only for the user that runs us.
    Private,
    /// Readable by all, like the configuration.
    Shared,
}

pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    match fs::metadata(path)?.mode() & 0o007 {
        0 => Ok(()),
        // A mounted volume may belong to someone else. The files in it are private all the same.
        _ => fs::set_permissions(path, Permissions::from_mode(0o700)).or(Ok(())),
    }
}

/// Opens a private file for reading and appending, and makes it if it is missing.
pub fn private_file(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    give_to_owner_of(&file, dir_of(path));
    Ok(file)
}

/// What root writes with `sudo sitewarden ...` must stay usable by the server's own user.
fn give_to_owner_of(file: &File, other: &Path) {
    if let (Ok(own), Ok(other)) = (file.metadata(), fs::metadata(other))
        && own.uid() != other.uid()
    {
        // Nobody but root may, and for anybody else there is no need.
        let _ = std::os::unix::fs::fchown(file, Some(other.uid()), Some(other.gid()));
    }
}

/// `None` for a file that does not exist. Any other error stays one.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn dir_of(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a new or renamed file's name survive a power cut.
pub fn sync_dir_of(path: &Path) -> io::Result<()> {
    File::open(dir_of(path))?.sync_all()
}

pub fn replace(path: &Path, content: &[u8], access: Access) -> io::Result<()> {
    replace_with(path, access, |file| file.write_all(content))
}

/// Removes the copies that an interrupted [`replace_with`] has left. None may be under way in this folder.
pub fn remove_unfinished(dir: &Path) -> io::Result<()> {
    for entry in dir.read_dir()? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// A file that exists keeps its owner and mode, and a link keeps pointing at it.
pub fn replace_with(path: &Path, access: Access, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mode = match access {
        Access::Private => private_dir(dir_of(path)).map(|()| 0o600)?,
        Access::Shared => fs::create_dir_all(dir_of(path)).map(|()| 0o644)?,
    };
    let mut next = tempfile::NamedTempFile::new_in(dir_of(path))?;
    write(next.as_file_mut())?;
    let old = fs::metadata(path).ok();
    give_to_owner_of(next.as_file(), if old.is_some() { path } else { dir_of(path) });
    next.as_file().set_permissions(old.map_or(Permissions::from_mode(mode), |old| old.permissions()))?;
    next.as_file().sync_all()?;
    next.persist(path)?;
    sync_dir_of(path)
}
