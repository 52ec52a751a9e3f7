# What `cmake --install` and a wheel hold.

if(SKBUILD)
  install(TARGETS gander_shared gander_kernels_shared LIBRARY DESTINATION gander COMPONENT python)
  install(DIRECTORY include/gander/ DESTINATION gander COMPONENT python)
  install(TARGETS gander_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gander)
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})

# gander::SHORT is shared, and gander::SHORT_static static.
function(install_libraries name short description modules static_libraries)
  set_target_properties(${name}_shared PROPERTIES EXPORT_NAME ${short})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${short}_static)
  install(TARGETS ${name} ${name}_shared EXPORT ${short} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${short} NAMESPACE gander:: DESTINATION ${package_folder})
  string(REPLACE "_" "-" file ${name}.pc)
  list(JOIN modules " " modules)
  configure_file(cmake/library.pc.in ${file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_libraries(gander_kernels kernels "Gated DeltaNet and attention kernels" "" "")
install(FILES include/gander/kernels.h include/gander/status.h include/gander/tensix.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gander)
if(GANDER_ENGINE)
  install_libraries(gander engine "An inference engine for hybrid models and encoders"
                    "${engine_modules}" -lgander_kernels)
  install(FILES include/gander/gander.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gander)
  install(TARGETS gander_cli)
endif()

configure_file(cmake/gander-config.cmake.in gander-config.cmake @ONLY)
write_basic_package_version_file(gander-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gander-config.cmake
              ${PROJECT_BINARY_DIR}/gander-config-version.cmake DESTINATION ${package_folder})
