# SPDX-License-Identifier: MIT
# From the tarball of "make dist": rpmbuild -tb shmd-VERSION.tar.xz
# Add "--without python" where setuptools is older than 61, as on openEuler 22.03.
%bcond_without python

# Tests replace functions with the linker's --wrap, which link-time optimization gets around.
%global _lto_cflags %{nil}
%{!?python3_sitearch:%global python3_sitearch %{_libdir}/python3/site-packages}

Name:           shmd
Version:        0.2
Release:        1%{?dist}
Summary:        Service that shares host and accelerator memory between processes
License:        MIT
Source0:        %{name}-%{version}.tar.xz
ExclusiveArch:  aarch64 x86_64 ppc64le riscv64

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(jansson)
BuildRequires:  pkgconfig(libsystemd) >= 249
%if %{with python}
BuildRequires:  python3-devel >= 3.9
BuildRequires:  python3-pip
BuildRequires:  python3-setuptools >= 61
BuildRequires:  python3-wheel
%endif
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
shmd owns host and accelerator memory, and shares it between processes without
copies. This package has the daemon, its systemd units, and shmctl.

%package -n libshmclient
Summary:        Client library of the shmd memory service

%description -n libshmclient
Programs allocate, export and import shmd's memory with this library. It needs
only the C library and shmd's socket.

%package -n libshmclient-devel
Summary:        Development files for libshmclient
Requires:       libshmclient%{?_isa} = %{version}-%{release}

%description -n libshmclient-devel
The headers, the files for pkg-config and CMake, and the functions' manual.

%if %{with python}
%package -n python3-shmclient
Summary:        Python client of the shmd memory service
Requires:       libshmclient%{?_isa} >= %{version}-%{release}

%description -n python3-shmclient
With the module shmclient, NumPy arrays and PyTorch tensors live in shmd's
memory, and workers attach to a model's weights instead of loading them.
%endif

%prep
%setup -q

%build
%configure --docdir=%{_docdir}/shmd --with-systemdsystemunitdir=/usr/lib/systemd/system \
        --with-sysusersdir=/usr/lib/sysusers.d
%make_build

%install
%make_install
rm %{buildroot}%{_libdir}/libshmclient.la
rm -rf %{buildroot}%{_sysconfdir}/needrestart
%if %{with python}
CFLAGS='%{optflags}' /usr/bin/python3 -m pip --isolated --no-cache-dir install --no-index \
        --no-build-isolation --no-compile --target=%{buildroot}%{python3_sitearch} ./client/python
rm -f %{buildroot}%{python3_sitearch}/shmclient-*.dist-info/direct_url.json
%endif

# These do without systemd's macros, which differ between distributions. An upgrade must restart
# neither the keeper nor the socket.
%post
systemd-sysusers shmd.conf || :
journalctl --update-catalog || :
systemctl daemon-reload || :
if [ "$1" -eq 1 ]; then
        systemctl --no-reload preset shmd.service shmd.socket || :
fi

%preun
if [ "$1" -eq 0 ]; then
        systemctl --no-reload disable shmd.service shmd.socket || :
        systemctl stop shmd.socket shmd.service shmd-loader.service shmd-keeper.service || :
fi

%postun
systemctl daemon-reload || :
if [ "$1" -ge 1 ]; then
        systemctl try-restart shmd.service shmd-loader.service || :
else
        rm -rf /run/shmd /run/shmd-tenants || :
fi

%post -n libshmclient -p /sbin/ldconfig

%postun -n libshmclient -p /sbin/ldconfig

%files
%license LICENSE
%dir %{_sysconfdir}/shmd
%dir %{_sysconfdir}/shmd/shmd.conf.d
%config(noreplace) %{_sysconfdir}/shmd/shmd.conf
%{_bindir}/shmctl
%{_bindir}/shmd
/usr/lib/systemd/catalog/shmd.catalog
/usr/lib/systemd/system/shmd*
/usr/lib/sysusers.d/shmd.conf
%{_datadir}/bash-completion/
%{_docdir}/shmd/
%{_mandir}/man[1578]/*

%files -n libshmclient
%license LICENSE
%{_libdir}/libshmclient.so.*

%files -n libshmclient-devel
%{_includedir}/shmclient.h*
%{_libdir}/cmake/
%{_libdir}/libshmclient.so
%{_libdir}/pkgconfig/libshmclient.pc
%{_mandir}/man3/*

%if %{with python}
%files -n python3-shmclient
%{python3_sitearch}/shmclient/
%{python3_sitearch}/shmclient-*.dist-info/
%endif
