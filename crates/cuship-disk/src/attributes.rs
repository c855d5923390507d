//! What a file has besides its contents: owner, group, mode, extended attributes and times.
//!
//! Output is always a new file, so all of these have to be carried over, and some take privileges
//! that we may lack. The rule is that access never widens. The group bits of a mode, for one, mean
//! something else when the group changes, and in a file with an ACL they are the ACL's mask. If the
//! group or the ACL cannot be kept, everyone but the owner gets only what all of them had.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use xattr::FileExt;

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
/// Hashes or signatures of the contents, which would be wrong for new ones.
const SIGNATURES: [&str; 2] = ["security.ima", "security.evm"];

const MODE_BITS: u32 = 0o7777;
const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
const GROUP_AND_OTHERS: u32 = 0o077;
const READ_WRITE_EXECUTE: u32 = 0o7;
const GROUP_SHIFT: u32 = 3;

// An ACL is stored as a version, and entries of a 16-bit tag, 16 bits of permissions and an id.
const ACL_HEADER_SIZE: usize = 4;
const ACL_ENTRY_SIZE: usize = 8;
const ACL_USER_OBJ: u16 = 1;

/// How a new file relates to the one whose attributes it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// It has new contents, and takes the other's place.
    InPlace,
    /// It has new contents, and lies elsewhere.
    Rewritten,
    /// It has the same contents, and lies elsewhere.
    Copied,
}

/// A file of any type.
#[derive(Clone, Copy)]
pub enum Node<'n> {
    Open(&'n File),
    /// A symbolic link is not followed.
    Named(&'n Path),
}

pub struct Attributes {
    metadata: Metadata,
    /// With the value, or why it could not be read.
    extended: Vec<(OsString, io::Result<Vec<u8>>)>,
}

impl Attributes {
    pub fn of(node: Node) -> io::Result<Self> {
        Ok(Self::with_metadata(node, node.metadata()?))
    }

    /// For `metadata` that was taken before reading the file changed its time of access.
    pub fn with_metadata(node: Node, metadata: Metadata) -> Self {
        let mut extended = Vec::new();
        for name in node.extended_names() {
            if let Some(value) = node.extended(&name).transpose() {
                extended.push((name, value));
            }
        }
        Self { metadata, extended }
    }

    /// What another file must have too, if the two are to become one.
    pub fn shared_by_links(&self) -> String {
        let file = &self.metadata;
        format!(
            "{:?}",
            (
                file.dev(),
                file.uid(),
                file.gid(),
                file.mode(),
                &self.extended
            )
        )
    }

    /// Gives `node` these attributes, and returns a message for each that it could not get.
    pub fn apply(&self, node: Node, transfer: Transfer) -> io::Result<Vec<String>> {
        let mut losses = Vec::new();
        let (user, group) = (self.metadata.uid(), self.metadata.gid());
        // First, since a change of owner clears capabilities and set-user-ID. Only root may give a
        // file away, but any member of a group may hand it to that group.
        if node.set_owner(Some(user), group).is_err() {
            let _ = node.set_owner(None, group);
        }
        let now = node.metadata()?;
        let (has_user, has_group) = (now.uid() == user, now.gid() == group);
        // That a copy belongs to whoever made it is no news.
        if transfer == Transfer::InPlace && !has_user {
            losses.push(format!(
                "the owner changed from user {user} to {}",
                now.uid()
            ));
        }
        if transfer == Transfer::InPlace && !has_group {
            losses.push(format!("the group changed from {group} to {}", now.gid()));
        }

        self.apply_extended(node, transfer, &mut losses);
        if !self.metadata.is_symlink() {
            let has_acl = self.apply_acl(node, has_group, &mut losses)?;
            let old_mode = self.metadata.mode() & MODE_BITS;
            let mut mode = old_mode;
            if !has_user {
                mode &= !SET_USER_ID;
            }
            if !has_group {
                mode &= !SET_GROUP_ID;
            }
            if !has_group || !has_acl {
                let common = self.access_common_to_all();
                mode = (mode & !GROUP_AND_OTHERS) | (common << GROUP_SHIFT) | common;
            }
            if mode != old_mode {
                losses.push(format!(
                    "the mode changed from {old_mode:o} to {mode:o}, so that no one gains access"
                ));
            }
            node.set_mode(mode)?;
        }
        // Python trusts a .pyc file only while its source keeps its time. New contents get a new
        // time, by which make and rsync notice them.
        if transfer == Transfer::Copied {
            node.set_times(&self.metadata)?;
        }
        Ok(losses)
    }

    /// Sets all extended attributes but the ACL, which may take away our right to set them.
    fn apply_extended(&self, node: Node, transfer: Transfer, losses: &mut Vec<String>) {
        for (name, value) in &self.extended {
            if name == ACCESS_ACL {
                continue;
            }
            let is_signature = SIGNATURES.iter().any(|signature| name == signature);
            let cause = match value {
                _ if is_signature && transfer != Transfer::Copied => {
                    "it vouches for the old contents".to_owned()
                }
                Ok(value) => match node.set_extended(name, value) {
                    Ok(()) => continue,
                    Err(error) => error.to_string(),
                },
                Err(error) => error.to_string(),
            };
            losses.push(format!(
                "the attribute {} was not kept: {cause}",
                name.display()
            ));
        }
    }

    /// Returns whether `node` now has the same ACL, or like the original has none.
    fn apply_acl(&self, node: Node, has_group: bool, losses: &mut Vec<String>) -> io::Result<bool> {
        // A new file inherits an ACL from its directory, which may let more people in.
        for name in node.extended_names() {
            let is_inherited_default = name == DEFAULT_ACL && self.value(DEFAULT_ACL).is_none();
            if name == ACCESS_ACL || is_inherited_default {
                node.remove_extended(&name)?;
            }
        }
        let cause = match self.value(ACCESS_ACL) {
            None => return Ok(true),
            Some(_) if !has_group => "it speaks of the old group".to_owned(),
            Some(Ok(acl)) => match node.set_extended(ACCESS_ACL.as_ref(), acl) {
                Ok(()) => return Ok(true),
                Err(error) => error.to_string(),
            },
            Some(Err(error)) => error.to_string(),
        };
        losses.push(format!("the ACL was not kept: {cause}"));
        Ok(false)
    }

    fn value(&self, wanted: &str) -> Option<&io::Result<Vec<u8>>> {
        let (_, value) = self.extended.iter().find(|(name, _)| name == wanted)?;
        Some(value)
    }

    /// The permissions that everyone but the owner had, whatever their groups.
    fn access_common_to_all(&self) -> u32 {
        let mode = self.metadata.mode();
        let mut common = mode & (mode >> GROUP_SHIFT) & READ_WRITE_EXECUTE;
        let entries = match self.value(ACCESS_ACL) {
            None => return common,
            Some(Ok(acl)) => acl.get(ACL_HEADER_SIZE..).unwrap_or_default(),
            Some(Err(_)) => return 0,
        };
        for entry in entries.as_chunks::<ACL_ENTRY_SIZE>().0 {
            let tag = u16::from_le_bytes([entry[0], entry[1]]);
            let permissions = u16::from_le_bytes([entry[2], entry[3]]);
            if tag != ACL_USER_OBJ {
                common &= u32::from(permissions);
            }
        }
        common
    }
}

impl Node<'_> {
    fn metadata(self) -> io::Result<Metadata> {
        match self {
            Self::Open(file) => file.metadata(),
            Self::Named(path) => path.symlink_metadata(),
        }
    }

    fn set_owner(self, user: Option<u32>, group: u32) -> io::Result<()> {
        match self {
            Self::Open(file) => std::os::unix::fs::fchown(file, user, Some(group)),
            Self::Named(path) => std::os::unix::fs::lchown(path, user, Some(group)),
        }
    }

    fn set_mode(self, mode: u32) -> io::Result<()> {
        match self {
            Self::Open(file) => file.set_permissions(Permissions::from_mode(mode)),
            Self::Named(path) => fs::set_permissions(path, Permissions::from_mode(mode)),
        }
    }

    fn set_times(self, like: &Metadata) -> io::Result<()> {
        let times = Timestamps {
            last_access: Timespec {
                tv_sec: like.atime(),
                tv_nsec: like.atime_nsec(),
            },
            last_modification: Timespec {
                tv_sec: like.mtime(),
                tv_nsec: like.mtime_nsec(),
            },
        };
        Ok(match self {
            Self::Open(file) => rustix::fs::futimens(file, &times),
            Self::Named(path) => {
                rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
            }
        }?)
    }

    /// Empty on a file system that has no extended attributes.
    fn extended_names(self) -> Vec<OsString> {
        let names = match self {
            Self::Open(file) => file.list_xattr(),
            Self::Named(path) => xattr::list(path),
        };
        names.map(Iterator::collect).unwrap_or_default()
    }

    fn extended(self, name: &OsStr) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::Open(file) => file.get_xattr(name),
            Self::Named(path) => xattr::get(path, name),
        }
    }

    fn set_extended(self, name: &OsStr, value: &[u8]) -> io::Result<()> {
        // A security label that the new file got by itself takes no privilege to keep.
        if self
            .extended(name)
            .is_ok_and(|present| present.as_deref() == Some(value))
        {
            return Ok(());
        }
        match self {
            Self::Open(file) => file.set_xattr(name, value),
            Self::Named(path) => xattr::set(path, name, value),
        }
    }

    fn remove_extended(self, name: &OsStr) -> io::Result<()> {
        match self {
            Self::Open(file) => file.remove_xattr(name),
            Self::Named(path) => xattr::remove(path, name),
        }
    }
}
