find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_library(PNG_LIBRARY png REQUIRED)

stoker_layer(host USES ir formats LINKS libjpeg-turbo::turbojpeg re2::re2 ${PNG_LIBRARY})
